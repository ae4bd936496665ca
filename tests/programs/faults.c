// Takes N page faults in each of four ways, given N: in the main thread, in another thread, in a child,
// and in the kernel, on behalf of `read`. Then it writes one line, a byte at a time.
#include "spend.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

static size_t size;

static char *fresh(void) {
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) abort();
  madvise(memory, size, MADV_NOHUGEPAGE);
  return memory;
}

static void *touch(void *unused) {
  volatile char *memory = fresh();
  for (size_t at = 0; at < size; at += getpagesize()) memory[at] = 1;
  munmap((void *)memory, size);
  return unused;
}

int main(int argc, char **argv) {
  size = argc > 1 ? atol(argv[1]) * getpagesize() : 0;
  if (fork() == 0) _exit(touch(NULL) != NULL);
  pthread_t thread;
  pthread_create(&thread, NULL, touch, NULL);
  pthread_join(thread, NULL);
  touch(NULL);
  wait(NULL);
  int zeroes = open("/dev/zero", O_RDONLY);
  char *memory = fresh();
  for (size_t at = 0; at < size; at += getpagesize())
    if (read(zeroes, memory + at, 1) != 1) abort();
  for (const char *byte = "done\n"; *byte; byte++)
    if (write(1, byte, 1) != 1) abort();
}
