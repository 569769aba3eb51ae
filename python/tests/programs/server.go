// server serve PORT: an HTTP server on loopback, which ends on a request for /quit.
// server load PORT COUNT: its load generator, which prints a digest of all the replies.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
)

const clients = 4

// Its frames are large, so the stack grows and moves.
//
//go:noinline
func descend(depth int) int {
	var pad [512]byte
	pad[depth] = byte(depth)
	if depth == 0 {
		_, _, line, _ := runtime.Caller(1)
		return line
	}
	return descend(depth-1) + int(pad[depth/2*2])
}

//go:noinline
func answer(number int) (text string) {
	defer func() {
		if cause := recover(); cause != nil {
			text = fmt.Sprint("recovered from ", cause)
		}
	}()
	if number%50 == 0 {
		runtime.GC()
	}
	return fmt.Sprint(1000/(number%7), descend(number%40))
}

func serve(address string) {
	// Its standard error must be told from a tracer's, also when it is the tracer's own child.
	errors, err := os.OpenFile("program.err", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(err)
	check(syscall.Dup2(int(errors.Fd()), 2))

	server := http.Server{Addr: address}
	ended := make(chan error)
	http.HandleFunc("/", func(reply http.ResponseWriter, request *http.Request) {
		number, _ := strconv.Atoi(request.URL.Path[1:])
		fmt.Fprintln(reply, answer(number))
	})
	http.HandleFunc("/quit", func(http.ResponseWriter, *http.Request) {
		go func() { ended <- server.Shutdown(context.Background()) }()
	})
	if err := server.ListenAndServe(); err != http.ErrServerClosed {
		check(err)
	}
	check(<-ended)
	fmt.Println("stopped")
}

func fetch(url string) []byte {
	reply, err := http.Get(url)
	check(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	check(err)
	return body
}

func load(address string, count int) {
	replies := make([][]byte, count)
	var all sync.WaitGroup
	for client := 0; client < clients; client++ {
		all.Add(1)
		go func(first int) {
			defer all.Done()
			for number := first; number < count; number += clients {
				replies[number] = fetch(fmt.Sprintf("http://%s/%d", address, number))
			}
		}(client)
	}
	all.Wait()
	digest := sha256.New()
	for _, reply := range replies {
		digest.Write(reply)
	}
	fmt.Printf("%x\n", digest.Sum(nil))
	fetch("http://" + address + "/quit")
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	address := "127.0.0.1:" + os.Args[2]
	if os.Args[1] == "serve" {
		serve(address)
		return
	}
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	load(address, count)
}
