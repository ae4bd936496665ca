// Touches 12,000 fresh pages in `many` and then 4,000 in `few`, at an even pace.
#include "spend.h"
#include <sys/mman.h>

OWN_FRAME static void touch(long pages) {
  long size = sysconf(_SC_PAGESIZE);
  volatile char *memory = mmap(0, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
  for (long page = 0; page < pages; page++) {
    memory[page * size] = 1;
    COUNT_DOWN(60000);
  }
}

OWN_FRAME static void many(void) { touch(12000); }
OWN_FRAME static void few(void) { touch(4000); }

int main(void) {
  many();
  few();
}
