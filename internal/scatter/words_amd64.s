#include "textflag.h"

// Stores retire in order, so each waits out its own miss. Prefetches run 128 pairs ahead of them.
//
// func words(base unsafe.Pointer, pairs *[2]uint64, n int, key uint64)
TEXT ·words(SB), NOSPLIT, $0-32
	MOVQ base+0(FP), DI
	MOVQ pairs+8(FP), SI // the next to store
	MOVQ n+16(FP), CX
	MOVQ key+24(FP), DX
	SHLQ $4, CX
	ADDQ SI, CX          // the end
	MOVQ SI, BX          // the next to prefetch

prefetch:
	MOVQ       (BX), AX
	XORQ       DX, AX
	PREFETCHT1 (DI)(AX*1)
	ADDQ       $16, BX
	LEAQ       (128*16)(SI), AX
	CMPQ       BX, CX
	JEQ        store
	CMPQ       BX, AX
	JCS        prefetch

store:
	MOVQ (SI), AX
	MOVQ 8(SI), R8
	XORQ DX, AX
	MOVQ R8, (DI)(AX*1)
	ADDQ $16, SI
	CMPQ BX, CX
	JNE  prefetch
	CMPQ SI, CX
	JNE  store
	RET
