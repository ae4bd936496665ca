// Runs once through frames of many shapes, on aarch64, for a debugger to step through.
// It writes its mappings to a file, and SIGUSR2 marks the start and the end of the part to step through.
#define _GNU_SOURCE
#include <alloca.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noipa))
#define ESCAPE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

// A macro, so that the signal interrupts the function that sends it.
#define SEND(signal)                                                           \
  do {                                                                         \
    register long x0 __asm__("x0") = self, x1 __asm__("x1") = (signal);        \
    register long x8 __asm__("x8") = SYS_kill;                                 \
    __asm__ volatile("svc 0; nop" : "+r"(x0) : "r"(x1), "r"(x8) : "memory");   \
  } while (0)

static long self;
static volatile long sink;

OWN_FRAME long leaf(long n) { return n * 3 + 1; }

OWN_FRAME long leaf_with_room(long n) {
  volatile long room[8];
  room[n & 7] = n;
  return room[n & 7];
}

OWN_FRAME long tail_call(long n) { return leaf_with_room(leaf(n)); }

OWN_FRAME long late_prologue(long n) { return n == 0 ? 7 : leaf(n) + leaf(n + 1); }

OWN_FRAME long recursive(long n) { return n < 2 ? leaf(n) : recursive(n - 1) ^ recursive(n - 2); }

OWN_FRAME long many_arguments(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
  return leaf(a) + leaf(b) + leaf(c) + leaf(d) + leaf(e) + leaf(f) + leaf(g) + leaf(h) + leaf(i) + leaf(j);
}

OWN_FRAME double saves_vectors(double a, double b, double c) { return leaf(1) * a + leaf(2) * b + leaf(3) * c; }

OWN_FRAME long variable_size(long n) {
  long *room = alloca(n * 8);
  ESCAPE(room);
  return many_arguments(n, 1, 2, 3, 4, 5, 6, 7, 8, 9) + 1;
}

OWN_FRAME long realigned(long n) {
  _Alignas(128) long room[4];
  ESCAPE(room);
  return variable_size(n) + 1;
}

// Each size takes other instructions to make room for.
#define LARGE(name, bytes)    \
  OWN_FRAME long name(long n) { \
    char room[bytes];         \
    ESCAPE(room);             \
    return leaf(n) + 1;       \
  }
LARGE(large, 1000)
LARGE(larger, 5000)
LARGE(largest, 70000)

#define CASE(n) case n: sink = n * 37; sink += leaf(sink + n); break;
OWN_FRAME long jump_table(long n) {
  switch (n) {
    CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9)
    CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15) CASE(16) CASE(17) CASE(18) CASE(19)
  }
  return sink;
}

OWN_FRAME long tail_call_by_pointer(long (*function)(long)) { return function(leaf(1)); }

OWN_FRAME int compare(const void *a, const void *b) { return leaf(*(int *)a) - leaf(*(int *)b); }

OWN_FRAME long through_libc(void) {
  int numbers[] = {3, 1, 2};
  char text[32];
  qsort(numbers, 3, sizeof *numbers, compare);
  return snprintf(text, sizeof text, "%d", numbers[0]) + 1;
}

// The way back from a handler, with no tables, as in the vDSO and in musl.
void restorer(void);
__asm__(".pushsection .text; nop; .type restorer, %function; restorer: mov x8, 139; svc 0;"
        ".size restorer, 8; .popsection");

OWN_FRAME void handler(int signal) { sink = tail_call(signal); }

// Its return address is still in the link register when the signal comes.
OWN_FRAME void interrupted_leaf(void) { SEND(SIGUSR1); }

// stp x29, x30, [sp, #-48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #48; ret
static const unsigned GENERATED[] = {0xa9bd7bfd, 0x910003fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0};
static long (*generated)(long (*)(long));

// Its outgoing arguments lie below its frame record, so neither record says where its stack pointer is.
__attribute__((optimize("no-omit-frame-pointer"))) OWN_FRAME long through_generated_code(void) {
  return many_arguments(generated(tail_call), 1, 2, 3, 4, 5, 6, 7, 8, 9) + 1;
}

OWN_FRAME void shapes(void) {
  sink = tail_call(1) + late_prologue(0) + late_prologue(1) + recursive(4) + saves_vectors(1, 2, 3);
  sink = realigned(5) + large(1) + larger(1) + largest(1) + jump_table(7) + tail_call_by_pointer(leaf);
  interrupted_leaf();
  sink = through_generated_code() + through_libc();
}

OWN_FRAME void prepare(void) {
  self = getpid();
  struct { void (*handler)(int); long flags; void (*restorer)(void); long mask; } action = {
      handler, 0x4000000 /* SA_RESTORER */, restorer, 0};
  syscall(SYS_rt_sigaction, SIGUSR1, &action, NULL, sizeof action.mask);

  char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  generated = memcpy(code, GENERATED, sizeof GENERATED);
  __builtin___clear_cache(code, code + sizeof GENERATED);

  FILE *from = fopen("/proc/self/maps", "r"), *to = fopen("maps", "w");
  for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
  fclose(to);
}

int main(void) {
  prepare();
  SEND(SIGUSR2);
  shapes();
  SEND(SIGUSR2);
}
