package gpu

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/mem/span"
)

const fatbinMagic = "\x50\xed\x55\xba"

// checkImage refuses what is not device code, or is cut short. The driver takes no length, and would
// read past the end.
func checkImage(image []byte) error {
	size := uint64(len(image))
	switch {
	case bytes.HasPrefix(image, []byte(elf.ELFMAG)):
		var h elf.Header64
		if _, err := binary.Decode(image, binary.LittleEndian, &h); err != nil {
			return fmt.Errorf("the cubin is cut short at %d bytes", size)
		}
		if machine := elf.Machine(h.Machine); machine != elf.EM_CUDA {
			return fmt.Errorf("the image is an ELF file for %v, not a cubin", machine)
		}
		// The two header tables come last.
		if !span.Within(h.Shoff, uint64(h.Shnum)*uint64(h.Shentsize), size) || !span.Within(h.Phoff, uint64(h.Phnum)*uint64(h.Phentsize), size) {
			return fmt.Errorf("the cubin is cut short at %d bytes", size)
		}
	case bytes.HasPrefix(image, []byte(fatbinMagic)):
		var h struct {
			Magic               uint32
			Version, HeaderSize uint16
			Size                uint64
		}
		if _, err := binary.Decode(image, binary.LittleEndian, &h); err != nil || !span.Within(uint64(h.HeaderSize), h.Size, size) {
			return fmt.Errorf("the fatbin is cut short at %d bytes", size)
		}
	case !bytes.Contains(image, []byte(".version")) || !bytes.Contains(image, []byte(".target")):
		return errors.New("the image is not PTX, a cubin or a fatbin; for CUDA C++ use Compile")
	}
	return nil
}
