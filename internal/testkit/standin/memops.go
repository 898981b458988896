package standin

// MakeMemopsSynchronous implements device.GPU.
func (g *GPU) MakeMemopsSynchronous() error {
	g.contexts.syncMemops.Store(true)
	return nil
}

// Memset is cudaMemset at its latest: before MakeMemopsSynchronous, the bytes change only when finish is called.
func (g *GPU) Memset(at uint64, value byte, n int) (finish func()) {
	dst := g.find(&g.memory.device, at, n)
	fill := func() {
		for i := range dst {
			dst[i] = value
		}
	}
	if !g.contexts.syncMemops.Load() {
		return fill
	}
	fill()
	return func() {}
}
