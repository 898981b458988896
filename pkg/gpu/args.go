package gpu

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/warprail/warprail/internal/mem/plain"
)

// Arg is a launch argument that supplies its own bytes, as buffers, symmetric arrays and a PE's
// context do.
type Arg interface {
	// KernelArg returns the parameter's value for a kernel on d, or why it cannot be used there.
	// Launch copies the bytes and does not change them.
	KernelArg(d *Device) ([]byte, error)
}

// packArgs lays args end to end, after checking them against the sizes of a kernel's parameters.
func packArgs(d *Device, sizes []uintptr, args []any) ([]byte, error) {
	if len(args) != len(sizes) {
		return nil, fmt.Errorf("the kernel takes %d arguments and was given %d", len(sizes), len(args))
	}
	packed := make([]byte, 0, 128)
	for i, arg := range args {
		value, err := argBytes(d, arg)
		if err == nil && uintptr(len(value)) != sizes[i] {
			err = fmt.Errorf("it has %d bytes and the parameter has %d", len(value), sizes[i])
		}
		if err != nil {
			return nil, fmt.Errorf("argument %d of %d (%T): %w", i+1, len(args), arg, err)
		}
		packed = append(packed, value...)
	}
	return packed, nil
}

func argBytes(d *Device, arg any) ([]byte, error) {
	v := reflect.ValueOf(arg)
	if arg == nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
		return nil, errors.New("it is nil; for a null pointer pass uintptr(0)")
	}
	if a, ok := arg.(Arg); ok {
		return a.KernelArg(d)
	}
	if err := checkPlain(v.Type(), true); err != nil {
		return nil, err
	}
	addressable := reflect.New(v.Type())
	addressable.Elem().Set(v)
	return unsafe.Slice((*byte)(addressable.UnsafePointer()), v.Type().Size()), nil
}

// checkPlain reports why a GPU cannot take the bytes of a t. With sized, int and uint are refused too:
// they have 8 bytes, and C's have 4.
func checkPlain(t reflect.Type, sized bool) error {
	if err := plain.Check(t); err != nil {
		return fmt.Errorf("%w, which a GPU cannot read; use a Buffer or a HostBuffer, or its Addr", err)
	}
	return plain.Walk(t, func(t reflect.Type) error {
		if kind := t.Kind(); sized && (kind == reflect.Int || kind == reflect.Uint) {
			return fmt.Errorf("%[1]v does not say its size; convert it to %[1]v32 or %[1]v64", kind)
		}
		return nil
	})
}
