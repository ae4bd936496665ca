// Works in the main goroutine, in another, and in one whose stack has had to grow.
package main

var sink uint64

//go:noinline
func work() {
	value := sink
	for step := 0; step < 100_000_000; step++ {
		value = value*6364136223846793005 + 1
	}
	sink = value
}

//go:noinline
func direct() { work() }

//go:noinline
func descend(depth int) {
	if depth == 0 {
		work()
	} else {
		descend(depth - 1)
	}
}

//go:noinline
func worker(depth int, done chan bool) {
	descend(depth)
	done <- true
}

func main() {
	direct()
	done := make(chan bool)
	for _, depth := range []int{0, 500} {
		go worker(depth, done)
		<-done
	}
}
