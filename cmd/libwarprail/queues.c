// Asks for the GPU's hardware queues as the library loads, since a program often starts CUDA, by
// cudaSetDevice or MPI_Init, before its first call of the library.

void wr_cu_queues_at_load(void);  // in internal/sys/cudrv

// The priority puts it ahead of the Go runtime's start, so none of the library's threads can be
// reading the environment. loadSettings later brings Go's copy of that up to date.
__attribute__((constructor(101))) static void ask_for_queues(void) { wr_cu_queues_at_load(); }
