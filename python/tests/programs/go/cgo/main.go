// Calls a C function from a Go function.
package main

// __attribute__((noipa)) long c_add(long a, long b) { return a + b; }
import "C"

//go:noinline
func add(a int, b int) int { return int(C.c_add(C.long(a+1), C.long(b+1))) }

func main() { add(1000, 234) }
