package gpu_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/warprail/warprail/pkg/gpu"
)

func ExampleDevices() {
	list, err := gpu.Devices()
	if errors.Is(err, gpu.ErrNotSupported) {
		fmt.Println("using the CPU:", err)
		return
	} else if err != nil {
		log.Fatal(err)
	}
	for _, d := range list {
		fmt.Printf("%d: %s, %d SMs, %d GiB\n", d.Ordinal, d.Name, d.SMs, d.Memory>>30)
	}
}

func ExampleVersion() {
	hopper := gpu.Version{Major: 9, Minor: 0}
	fmt.Println("compute capability", hopper)
	// Output: compute capability 9.0
}
