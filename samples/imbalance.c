// Two threads wait while the first spends 200 ms in `prepare`. Then all three spend 50 ms in `share`.
#include "spend.h"

static pthread_barrier_t ready;

OWN_FRAME static void prepare(void) { SPEND(200); }
OWN_FRAME static void *share(void *unused) { pthread_barrier_wait(&ready); SPEND(50); return unused; }

int main(void) {
  pthread_t helpers[2];
  pthread_barrier_init(&ready, 0, 3);
  for (int at = 0; at < 2; at++) pthread_create(&helpers[at], 0, share, 0);
  prepare();
  share(0);
  for (int at = 0; at < 2; at++) pthread_join(helpers[at], 0);
}
