// For each number on stdin, spends that many milliseconds and prints it; a negative one crashes.
// Meanwhile $SECRET lies all over its stack. It exits with 3 at the end of its input.
#include "spend.h"
#include <signal.h>

OWN_FRAME void as_told(int ms) {
  char copies[4096];
  const char *secret = getenv("SECRET") ? getenv("SECRET") : "-";
  for (size_t at = 0; at < sizeof copies; at++) copies[at] = secret[at % strlen(secret)];
  __asm__ volatile("" : : "r"(copies) : "memory");
  SPEND(ms);
}

int main(void) {
  for (int ms; scanf("%d", &ms) == 1; fflush(stdout)) {
    if (ms < 0) raise(SIGSEGV);
    as_told(ms);
    printf("%d\n", ms);
  }
  return 3;
}
