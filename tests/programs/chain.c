// Spends 80 ms in main > middle > leaf > inlined, and with -DTHREAD as much again from a thread.
#include "spend.h"

ALWAYS_INLINE void inlined(void) { SPEND(80); }
OWN_FRAME static void leaf(void) { inlined(); }

OWN_FRAME static void middle(void) {
  volatile char room[200] = {0};
  leaf();
  room[0]++;
}

#ifdef THREAD
OWN_FRAME static void *in_thread(void *unused) {
  middle();
  return unused;
}
#endif

int main(void) {
  middle();
#ifdef THREAD
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
#endif
}
