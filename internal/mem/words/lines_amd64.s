#include "textflag.h"

// func lines(dst, src unsafe.Pointer, n uintptr)
TEXT ·lines(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	CMPQ CX, $32
	JB   vectors

	// A string move of quadwords keeps each whole, and skips reading the lines that it overwrites.
	SHLQ $3, CX
	REP
	MOVSQ
	RET

vectors:
	MOVOU (SI), X0
	MOVOU 16(SI), X1
	MOVOU 32(SI), X2
	MOVOU 48(SI), X3
	MOVOU X0, (DI)
	MOVOU X1, 16(DI)
	MOVOU X2, 32(DI)
	MOVOU X3, 48(DI)
	ADDQ  $64, SI
	ADDQ  $64, DI
	DECQ  CX
	JNZ   vectors
	RET
