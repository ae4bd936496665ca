// Time that samples miss. `kernel`: 400 ms, nearly all in system calls.
// `short`: 800 threads of half a millisecond each.
#include "spend.h"
#include <fcntl.h>

OWN_FRAME void read_zeroes(void) {
  static char block[1 << 20];
  int zero = open("/dev/zero", O_RDONLY);
  for (double end = thread_ms() + 400; thread_ms() < end;)
    if (read(zero, block, sizeof block) < 0) abort();
}

OWN_FRAME void *blink(void *unused) {
  while (thread_ms() < 0.5) COUNT_DOWN(10000);
  return unused;
}

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], "kernel") == 0) {
    read_zeroes();
    return 0;
  }
  for (int i = 0; i < 800; i++) {
    pthread_t thread;
    pthread_create(&thread, NULL, blink, NULL);
    pthread_join(thread, NULL);
  }
}
