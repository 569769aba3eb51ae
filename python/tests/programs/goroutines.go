// 200 goroutines each call work() once. Inside it the stack moves, and the goroutine changes threads.
package main

import (
	"fmt"
	"sync"
	"time"
)

//go:noinline
func deep(n int) int {
	var pad [256]byte
	pad[n%256] = 1
	if n == 0 {
		return 0
	}
	return deep(n-1) + int(pad[(n+1)%256])
}

//go:noinline
func work(i int) int {
	n := deep(i % 2 * 100)
	time.Sleep(2 * time.Millisecond)
	return n
}

func main() {
	var all sync.WaitGroup
	for i := 0; i < 200; i++ {
		all.Add(1)
		go func(i int) {
			defer all.Done()
			work(i)
		}(i)
	}
	all.Wait()
	fmt.Println("done")
}
