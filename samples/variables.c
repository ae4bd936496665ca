// Touches 1,000 fresh pages of each kind of variable. Two heap blocks take turns at one address.
#include "spend.h"
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define SIZE (1000 * 4096)

char table[SIZE];

OWN_FRAME static void touch(volatile char *memory, long size) {
  for (long at = size - 1; at >= 0; at -= 4096) {
    memory[at] = 1;
    COUNT_DOWN(100000);
  }
}

OWN_FRAME static char *make_first(void) { return malloc(SIZE); }
OWN_FRAME static char *make_second(void) { return malloc(SIZE); }
OWN_FRAME static void use(char *block) { touch(block, SIZE), free(block); }
OWN_FRAME static void use_small_blocks(void) { for (int at = 0; at < SIZE / 2048; at++) touch(malloc(2032), 2032); }

OWN_FRAME static void use_the_stack(void) {
  char room[SIZE];
  touch(room, SIZE);
}

int main(void) {
  int file = open("mapped", O_RDWR | O_CREAT, 0600);
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  use(make_first()), use(make_second());
  touch(table, SIZE), use_small_blocks(), use_the_stack();
  if (!ftruncate(file, SIZE)) touch(mmap(0, SIZE, PROT_WRITE, MAP_PRIVATE, file, 0), SIZE);
}
