# make && warprail run -n 2 -- ./ring
NVCC ?= nvcc
NVCCFLAGS ?= -O2 -arch=native

ring: ring.cu
	flags=$$(pkg-config --cflags --libs warprail) && \
	  $(NVCC) -ccbin $(CXX) -std=c++17 $(NVCCFLAGS) -o $@ $< $$flags

.PHONY: clean
clean:
	rm -f ring
