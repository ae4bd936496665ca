// Collects garbage while a goroutine is in a loop that only a signal can interrupt.
package main

import "C"

import (
	"runtime"
	"time"
)

//go:noinline
func spin() {
	for {
	}
}

func main() {
	go spin()
	for round := 0; round < 20; round++ {
		time.Sleep(10 * time.Millisecond)
		runtime.GC()
	}
}
