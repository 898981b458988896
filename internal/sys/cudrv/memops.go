package cudrv

// #include "shim.h"
import "C"

// FinishMemops waits for the synchronous memory operations on the allocation at ptr that have returned
// and not yet run: cudaMemset, and cudaMemcpy within the GPU or from pageable memory. Calls on one
// allocation must not overlap.
//
// It sets CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, which waits for them, and clears it again. That wait lets
// other threads' copies pass. With the attribute left set, cudaMemset itself would wait, and meanwhile
// hold back the proxy's copies, which a kernel ahead of it may need.
func (c *Context) FinishMemops(ptr uint64) error {
	code := C.wr_cu_finish_memops(c.handle, C.uint64_t(ptr))
	if code == C.WR_CUDA_ERROR_NOT_SUPPORTED { // memory from the virtual memory calls lacks the attribute
		return nil
	}
	return checkRelease("wait for cudaMemset and cudaMemcpy", code)
}
