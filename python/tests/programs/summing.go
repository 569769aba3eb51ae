// Spends its time in one function.
package main

//go:noinline
func sum(count int) (total int) {
	for number := 0; number < count; number++ {
		total += number % 7
	}
	return total
}

func main() {
	println(sum(300_000_000))
}
