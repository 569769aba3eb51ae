#include "textflag.h"

TEXT ·subtract(SB), NOSPLIT, $0-24
	MOVQ a+0(FP), CX
	SUBQ b+8(FP), CX
	MOVQ CX, ret+16(FP)
	RET
