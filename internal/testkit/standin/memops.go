package standin

// Memset is cudaMemset at its latest: the bytes change only at FinishMemops.
func (g *GPU) Memset(at uint64, value byte, n int) {
	dst := g.find(&g.memory, at, n)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memsets = append(g.memsets, memset{dst, value})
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
	for _, m := range g.memsets {
		if !g.sameAllocation(at, address(m.dst)) {
			others = append(others, m)
			continue
		}
		for i := range m.dst {
			m.dst[i] = m.value
		}
	}
	g.memsets = others
	return nil
}

// sameAllocation needs g.mu.
func (g *GPU) sameAllocation(a, b uint64) bool {
	for _, r := range g.memory {
		if a-address(r) < uint64(len(r)) {
			return b-address(r) < uint64(len(r))
		}
	}
	return false
}
