// Lets a sample spend a known amount of CPU time in a known function.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// A function that keeps a frame of its own, given -fno-optimize-sibling-calls.
#if __has_attribute(noipa)
#define OWN_FRAME __attribute__((noipa))
#else
#define OWN_FRAME __attribute__((noinline))
#endif
#define ALWAYS_INLINE static inline __attribute__((always_inline))

OWN_FRAME static double thread_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

// Macros, so that the time is the caller's own and not an inlined function's.
#define COUNT_DOWN(from) for (long left = (from); left > 0; left--) __asm__ volatile("" : "+r"(left))
#define SPEND(ms) for (double end = thread_ms() + (ms); thread_ms() < end;) COUNT_DOWN(300000)
