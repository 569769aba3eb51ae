// Calls one function for each rule of Go's calling convention.
package main

import "fmt"

type Point struct {
	tag  int8
	x, y int32
}

type List[T any] struct{ count int }

//go:noinline
func add(a int, b int) int { return a + b }

//go:noinline
func many(a, b, c, d, e, f, g, h, i, j int, k int16, l int16) int {
	return a + b + c + d + e + f + g + h + i + j + int(k) + int(l)
}

//go:noinline
func mixed(ratio float64, name string, point Point, pair [2]int, last int8) (count int, ok bool) {
	return len(name) + int(point.y) + pair[1] + int(last), ratio > 0
}

//go:noinline
func kinds(items []int, callback func(), table map[int]int, err error, z complex128, last int) {}

//go:noinline
func split(n int) ([2]int, int, string) { return [2]int{n, -n}, n + 1, "rest" }

//go:noinline
func deferring(n int) (int, int) {
	defer func() { recover() }()
	return n + 1, n + 2
}

//go:noinline
func blank(_ int, n int) int { return n + 1 }

//go:noinline
func padded(_ bool, small int8) int8 { return small + 1 }

//go:noinline
func generic[T any](value T, n int) int { return n + 1 }

//go:noinline
func (list *List[T]) push(n int) int { return list.count + n }

// Its frame is so large that the stack must grow, and the function then starts again.
//
//go:noinline
func deep(n int) int {
	var table [1 << 13]int
	table[n] = n
	return table[n&0xFF] + 1
}

// It is in subtract_amd64.s, and takes its arguments on the stack.
func subtract(a, b int) int

func main() {
	add(1000, 234)
	many(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, -11, 12)
	mixed(0.5, "seven", Point{1, -2, 3}, [2]int{40, 50}, -6)
	kinds(make([]int, 3), nil, nil, nil, 1i, 99)
	split(8)
	deferring(20)
	blank(1, 2)
	padded(true, 5)
	generic("text", 30)
	(&List[string]{count: 4}).push(60)
	deep(77)
	fmt.Sprint(subtract(50, 8))
}
