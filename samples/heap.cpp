// Each function allocates a known number of bytes in one way. Those named `keeps_` never free them.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <new>
#include <thread>

#undef _GNU_SOURCE
#include "spend.h"

#define WAY(name) extern "C" OWN_FRAME void name()

template <typename T> static T *seen(T *block) {
  __asm__ volatile("" : "+r"(block) : : "memory");
  return block;
}

static char *map(size_t bytes, int rights = PROT_READ | PROT_WRITE) {
  return (char *)mmap(0, bytes, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

struct alignas(256) Wide { char bytes[512]; };
static void *handed[1000];

WAY(churns) { for (int round = 0; round < 200000; round++) free(seen(malloc(100))); }
WAY(zeroes) { free(seen(calloc(30, 100))); }
WAY(grows) { free(seen(reallocarray(seen(realloc(seen(malloc(1000)), 2000)), 40, 100))); }

WAY(aligns) {
  void *block;
  if (!posix_memalign(&block, 64, 100)) free(seen(block));
  free(seen(aligned_alloc(128, 256))), free(seen(memalign(32, 44)));
}

WAY(news) {
  delete seen(new long), delete[] seen(new char[992]), delete seen(new Wide), delete[] seen(new (std::nothrow) char[88]);
}

WAY(fails) {
  try {
    seen(new char[(size_t)seen((char *)0) + (1ul << 60)]);
    abort();
  } catch (const std::bad_alloc &) {
  }
}

WAY(hands_over) { for (void *&block : handed) block = malloc(64); }
WAY(keeps_blocks) { for (int round = 0; round < 50; round++) seen(malloc(1000)); }
WAY(keeps_what_cannot_grow) { seen(realloc(seen(malloc(555)), (size_t)seen((char *)0) + (1ul << 60))); }
WAY(peaks) { free(seen(malloc(40 << 20))); }
WAY(keeps_half_a_mapping) { munmap(map(1 << 20) + (1 << 18), 1 << 19), map(1 << 24, PROT_NONE); }
WAY(remaps) { munmap(mremap(map(1 << 16), 1 << 16, 1 << 18, MREMAP_MAYMOVE), 1 << 18); }
WAY(keeps_one_in_a_child) { if (!fork()) seen(malloc(777)), _exit(0); else wait(0); }

// The two differ only in a caller far above, whose frame is at the same place.
OWN_FRAME static void nest(int depth, size_t bytes) {
  char room[depth + 1];
  if (*seen(room) = 0, depth) nest(depth - 1, bytes); else free(seen(malloc(bytes)));
}
WAY(left) { nest(20, 3); }
WAY(right) { nest(20, 5); }

int main() {
  churns(), zeroes(), grows(), aligns(), news(), fails(), hands_over();
  std::thread([] { for (void *block : handed) free(block); }).join();
  keeps_blocks(), keeps_what_cannot_grow(), peaks(), keeps_half_a_mapping(), remaps(), keeps_one_in_a_child();
  for (int round = 0; round < 1000; round++) left(), right();
}
