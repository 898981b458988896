// Package rdma moves bytes between the registered memory of processes, over InfiniBand, RoCE, AWS
// EFA, TCP or shared memory. It needs no GPU and no launcher.
//
// Each side opens an [Endpoint] and registers memory as a [Region]. The sides swap their addresses
// and their regions' keys by any means, and both connect. After that, [Endpoint.Post] starts a batch
// of operations and [Endpoint.Poll] collects their completions. Neither blocks or allocates.
//
// Transfers are reliable and unordered: operations may take effect and complete in any order, also
// to one peer. To put B after A, post A with [Delivered] and wait for its completion.
//
// Nothing is promised to advance unless both ends call Poll. A peer that dies may never be reported,
// so give every wait a deadline.
//
// An endpoint may use several NICs: see [Config]. [Endpoint.RegisterGPU] lets them reach GPU memory.
//
// The package loads libfabric, rdma-core and the CUDA driver when each is first needed.
// WARPRAIL_LIBFABRIC, WARPRAIL_LIBIBVERBS and WARPRAIL_LIBCUDA override their paths.
package rdma
