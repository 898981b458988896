// Withmpi loads the MPI library that its first argument names, and takes the steps that follow.
package main

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// static void* mpi;
// static int load(const char* name) { return !(mpi = dlopen(name, RTLD_NOW | RTLD_GLOBAL)); }
// static int start(void) { return ((int (*)(int*, char***))dlsym(mpi, "MPI_Init"))(0, 0); }
// static int finish(void) { return ((int (*)(void))dlsym(mpi, "MPI_Finalize"))(); }
import "C"

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
)

func main() {
	runtime.LockOSThread()
	if C.load(C.CString(os.Args[1])) != 0 {
		log.Fatal(C.GoString(C.dlerror()))
	}
	job, err := launcher.Detect(config.Settings{})
	if err != nil {
		log.Fatal(err)
	}
	var group bootstrap.Group
	for _, step := range os.Args[2:] {
		var status C.int
		switch step {
		case "init":
			status = C.start()
		case "finalize":
			status = C.finish()
		case "join":
			group, err = job.Join(context.Background(), launcher.Options{})
		case "leave":
			err = group.Leave(nil)
		}
		if status != 0 || err != nil {
			log.Fatal(step, ": ", status, " ", err)
		}
	}
	fmt.Println("done in a job of", group.Size())
}
