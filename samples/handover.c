// 500 times over: 0.8 ms in before_thread, then a thread of 0.4 ms. On one CPU the kernel is apt to
// hand the main thread's progress towards a sample to the new thread.
#include "spend.h"
#include <sched.h>

OWN_FRAME void before_thread(void) {
  for (double end = thread_ms() + 0.8; thread_ms() < end;) COUNT_DOWN(30000);
}

OWN_FRAME void *in_thread(void *unused) {
  while (thread_ms() < 0.4) COUNT_DOWN(30000);
  return unused;
}

int main(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  for (int i = 0; i < 500; i++) {
    pthread_t thread;
    before_thread();
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
  }
}
