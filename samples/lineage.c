// `import` starts a thread that works for 150 ms. `report` starts one that starts another, which works for 50.
#include "spend.h"

OWN_FRAME static void in_thread(void *(*routine)(void *), long ms) {
  pthread_t thread;
  pthread_create(&thread, 0, routine, (void *)ms);
  pthread_join(thread, 0);
}

OWN_FRAME static void *worker(void *ms) { SPEND((long)ms); return 0; }
OWN_FRAME static void *foreman(void *ms) { in_thread(worker, (long)ms); return 0; }
OWN_FRAME static void import(void) { in_thread(worker, 150); }
OWN_FRAME static void report(void) { in_thread(foreman, 50); }

int main(void) {
  import();
  report();
}
