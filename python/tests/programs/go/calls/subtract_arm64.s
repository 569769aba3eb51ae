#include "textflag.h"

TEXT ·subtract(SB), NOSPLIT, $0-24
	MOVD a+0(FP), R1
	MOVD b+8(FP), R2
	SUB R2, R1
	MOVD R1, ret+16(FP)
	RET
