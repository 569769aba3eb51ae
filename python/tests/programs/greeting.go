// Calls greet for parts of one string, each time on a goroutine of its own.
package main

import "fmt"

//go:noinline
func greet(name string, times int) (int, bool) {
	return len(name) * times, times > 1
}

func main() {
	const names = "adabrian"
	done := make(chan int)
	for index, name := range []string{names[:3], names[3:], ""} {
		go func(name string, times int) {
			length, _ := greet(name, times)
			done <- length
		}(name, index+1)
		fmt.Println(<-done)
	}
}
