package transport

// DeviceMemory is GPU memory for a NIC to reach directly.
type DeviceMemory struct {
	Address, Length uint64
	Ordinal         int // the GPU's
	// DMABuf is a dma-buf that covers the memory, or -1 to register by address, through the kernel's
	// peer-memory module. It stays the caller's, who may close it once RegisterDevice has returned.
	DMABuf int
	// Offset is where Address lies in the dma-buf, which starts on a host page.
	Offset uint64
}

// DeviceRegistrar is an Endpoint that can try GPUDirect.
type DeviceRegistrar interface {
	// RegisterDevice is Register for GPU memory, by exactly the means that m names. The CPU never
	// touches the region, so its operations are not inlined. If that means does not work, the error
	// matches errs.ErrNotSupported and gives the device, the cause and the remedy.
	RegisterDevice(m DeviceMemory) (Region, error)
}
