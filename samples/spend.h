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

// Whether the thread's CPU time is short of `end`. On a busy machine each read of it can end the thread's turn, and
// keep it from the scheduler's ticks, so there is none until enough wall time has passed.
OWN_FRAME static int thread_ms_under(double end, double *soonest) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  double now = time.tv_sec * 1e3 + time.tv_nsec / 1e6;
  if (now >= *soonest) *soonest = now + end - thread_ms();
  return now < *soonest;
}

// Macros, so that the time is the caller's own and not an inlined function's.
#define COUNT_DOWN(from) for (long left = (from); left > 0; left--) __asm__ volatile("" : "+r"(left))
#define SPEND(ms) for (double end = thread_ms() + (ms), soonest = 0; thread_ms_under(end, &soonest);) COUNT_DOWN(300000)
