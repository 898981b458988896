package standin

// Memset is cudaMemset at its latest: the bytes change only at FinishMemops.
func (g *GPU) Memset(at uint64, value byte, n int) {
	dst := g.find(&g.memory.device, at, n)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memory.memsets = append(g.memory.memsets, memset{dst, value})
}

type memset struct {
	dst   []byte
	value byte
}

// FinishMemops implements device.GPU.
func (g *GPU) FinishMemops(at uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var others []memset
	for _, m := range g.memory.memsets {
		if !g.memory.device.together(at, address(m.dst)) {
			others = append(others, m)
			continue
		}
		for i := range m.dst {
			m.dst[i] = m.value
		}
	}
	g.memory.memsets = others
	return nil
}
