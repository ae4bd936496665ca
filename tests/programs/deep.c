// Works for a given time on a stack that is deeper than the kernel's copy, in the way that is named.
#include "spend.h"
#include <sys/prctl.h>

#define ROOM(bytes) \
  char room[bytes]; \
  memset(room, 0, sizeof room); \
  __asm__ volatile("" : : "r"(room) : "memory")

static double ms;

OWN_FRAME static void work(double ms) { SPEND(ms); }
OWN_FRAME static void work_for_left(double ms) { SPEND(ms); }
OWN_FRAME static void work_for_right(double ms) { SPEND(ms); }

OWN_FRAME static void descend(int depth, void (*bottom)(double), double ms) {
  ROOM(1000);
  if (depth > 1) descend(depth - 1, bottom, ms);
  else bottom(ms);
}

OWN_FRAME static void tall(void) { descend(200, work, ms); }

// It wipes the outermost of the dead frames, and leaves the rest.
OWN_FRAME static void moves_on(void) {
  ROOM(20000);
  for (volatile long step = 0; step < 30000000; step++) {}
}

OWN_FRAME static void returns(void) {
  tall();
  moves_on();
}

OWN_FRAME static void wide_caller(void) {
  ROOM(200000);
  work(ms);
}

OWN_FRAME static void wide_innermost(void) {
  ROOM(200000);
  SPEND(ms);
}

// Their frames are alike, so the stacks below them differ only in the innermost function.
OWN_FRAME static void left(double ms) { descend(200, work_for_left, ms); }
OWN_FRAME static void right(double ms) { descend(200, work_for_right, ms); }

OWN_FRAME static void alternates(void) {
  for (int turn = 0; turn < ms / 4; turn++) {
    left(3);
    right(1);
  }
}

OWN_FRAME static void changes_once(void) {
  left(ms * 0.8);
  right(ms * 0.2);
}

OWN_FRAME static void refuses(void) {
  prctl(PR_SET_DUMPABLE, 0);
  tall();
}

OWN_FRAME static void *in_thread(void *unused) {
  tall();
  return unused;
}

OWN_FRAME static void starts_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
  ms = atoi(arguments[2]);
#define KIND(name) if (!strcmp(arguments[1], #name)) name()
  KIND(tall);
  KIND(returns);
  KIND(wide_caller);
  KIND(wide_innermost);
  KIND(alternates);
  KIND(changes_once);
  KIND(refuses);
  KIND(starts_thread);
}
