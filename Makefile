export CGO_ENABLED = 1

export PREFIX ?= /usr/local

.PHONY: build library install dist run test lint gpu-bundle clean

# bin/warprail
build:
	@scripts/setup build
	go build -o bin/warprail ./cmd/warprail

# build/lib/libwarprail.so
library:
	@scripts/setup build
	scripts/build-library

# The paths travel in the environment, so that any character may be in them.
install:
	@scripts/setup build
	@case $$PREFIX in "~"/*) PREFIX=$$HOME$${PREFIX#?} ;; esac; scripts/install "$$DESTDIR$$PREFIX"

# build/warprail-VERSION-linux-MACHINE.tar.gz, or in DISTDIR.
dist:
	@scripts/setup build
	@scripts/dist "$$DISTDIR"

# The ring example and a short benchmark: from kernels if there is a GPU, else from host PEs.
run: build
	go run ./examples/ring
	bin/warprail bench pingpong
	bin/warprail bench put --sizes 8,64K,1M

# Every test, or those of PKG=./test/shmem.
test:
	@scripts/setup test
	@scripts/test $(PKG)

lint:
	@scripts/setup lint
	@scripts/lint

# build/gpu-bundle, for a GPU host without Go. Start it there with build/gpu-bundle/run.
gpu-bundle:
	@scripts/setup bundle
	@scripts/gpu-bundle

clean:
	rm -rf bin build
