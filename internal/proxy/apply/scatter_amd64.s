#include "textflag.h"

// Stores retire in order, so each waits out its own miss. Prefetches run 128 entries ahead of them.
//
// func storeEntries(base unsafe.Pointer, entries *wire.Entry, n int)
TEXT ·storeEntries(SB), NOSPLIT, $0-24
	MOVQ  base+0(FP), DI
	MOVQ  entries+8(FP), SI // the next to store
	MOVQ  n+16(FP), CX
	IMULQ $13, CX
	ADDQ  SI, CX            // the end
	MOVQ  SI, BX            // the next to prefetch
	MOVQ  $(1<<40-1), R8    // an entry's index

prefetch:
	MOVQ       (BX), AX
	ANDQ       R8, AX
	PREFETCHT1 (DI)(AX*8)
	ADDQ       $13, BX
	LEAQ       (128*13)(SI), AX
	CMPQ       BX, CX
	JEQ        store
	CMPQ       BX, AX
	JCS        prefetch

store:
	MOVQ (SI), AX
	ANDQ R8, AX
	MOVQ 5(SI), DX
	MOVQ DX, (DI)(AX*8)
	ADDQ $13, SI
	CMPQ BX, CX
	JNE  prefetch
	CMPQ SI, CX
	JNE  store
	RET
