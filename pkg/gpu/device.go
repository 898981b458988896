package gpu

import (
	"fmt"
	"sync"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Errors to test for with errors.Is. They are the same values as in warprail's other packages.
var (
	ErrNotSupported = errs.ErrNotSupported // no driver, GPU or NVRTC
	ErrClosed       = errs.ErrClosed       // used after Close or Free
	ErrOutOfRange   = errs.ErrOutOfRange   // a bad ordinal, index, length or launch shape
)

// Version is a CUDA version or a compute capability.
type Version struct{ Major, Minor int }

// String gives the form 13.0.
func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// DriverVersion returns the newest CUDA version that the installed driver supports.
func DriverVersion() (Version, error) {
	major, minor, err := cudrv.Version()
	return Version{major, minor}, err
}

// NVRTCVersion returns the version and the file of the NVRTC that Compile uses for the first GPU. It
// needs no GPU.
func NVRTCVersion() (v Version, path string, err error) {
	arch := ""
	if p, err := cudrv.Describe(0); err == nil {
		arch = archOf(Version{p.Major, p.Minor})
	}
	lib, err := compilerFor(arch)
	if err != nil {
		return Version{}, "", err
	}
	return Version{lib.Major, lib.Minor}, lib.Path, nil
}

// Info describes a GPU.
type Info struct {
	Ordinal    int // its number among the GPUs that CUDA_VISIBLE_DEVICES leaves
	Name       string
	Memory     uint64 // bytes
	SMs        int    // streaming multiprocessors
	Capability Version
	PCI        string // the bus address as sysfs spells it, such as 0000:3b:00.0
}

func newInfo(ordinal int, p cudrv.Properties) Info {
	return Info{Ordinal: ordinal, Name: p.Name, Memory: p.Memory, SMs: p.SMs, Capability: Version{p.Major, p.Minor}, PCI: p.PCI}
}

// Devices lists the visible GPUs without opening them. With none it returns ErrNotSupported, and
// another error if the driver is there and cannot start.
func Devices() ([]Info, error) {
	n, err := cudrv.Count()
	if err != nil {
		return nil, err
	}
	list := make([]Info, n)
	for i := range list {
		p, err := cudrv.Describe(i)
		if err != nil {
			return nil, err
		}
		list[i] = newInfo(i, p)
	}
	return list, nil
}

// Device is an open GPU. It has no Close: it lasts until the process ends, or another library resets
// the GPU. Then it and all that was made from it can only be closed or freed.
type Device struct {
	info    Info
	ctx     *cudrv.Context
	copier  copier
	modules moduleTable
}

var (
	devicesMu sync.Mutex
	devices   = map[int]*Device{}
)

// Open returns the GPU with the given ordinal. Later calls are cheap, and return the same Device
// unless the GPU has been reset.
func Open(ordinal int) (*Device, error) {
	devicesMu.Lock()
	defer devicesMu.Unlock()
	if d := devices[ordinal]; d != nil && !d.ctx.WasReset() {
		return d, nil
	}
	ctx, err := cudrv.Open(ordinal)
	if err != nil {
		return nil, err
	}
	d := &Device{info: newInfo(ordinal, ctx.Properties()), ctx: ctx}
	if err := d.copier.init(ctx); err != nil {
		return nil, fmt.Errorf("open GPU %d: %w", ordinal, err)
	}
	devices[ordinal] = d
	return d, nil
}

// Ordinal returns the number that the device was opened with.
func (d *Device) Ordinal() int { return d.info.Ordinal }

// Info describes the device.
func (d *Device) Info() Info { return d.info }

// owns reports an error unless something that lives on other can be used on d.
func (d *Device) owns(what string, other *Device) error {
	if other != d {
		return fmt.Errorf("the %s belongs to GPU %d, not GPU %d", what, other.Ordinal(), d.Ordinal())
	}
	return nil
}
