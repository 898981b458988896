package device

// WholeGranules rounds a size up to a multiple of Granule.
func WholeGranules(n uint64) uint64 { return (n + Granule - 1) &^ (Granule - 1) }
