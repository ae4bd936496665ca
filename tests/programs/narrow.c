// A 32-bit x86 program that needs no C library, and spends 100 ms in `narrow_work`.

static long thread_ms(void) {
  long time[2], call = 265;  // clock_gettime(CLOCK_THREAD_CPUTIME_ID)
  __asm__ volatile("int $0x80" : "+a"(call) : "b"(3), "c"(time) : "memory");
  return time[0] * 1000 + time[1] / 1000000;
}

__attribute__((noinline)) void narrow_work(void) {
  for (long end = thread_ms() + 100; thread_ms() < end;)
    for (long left = 300000; left > 0; left--) __asm__ volatile("" : "+r"(left));
}

void _start(void) {
  narrow_work();
  __asm__ volatile("int $0x80" : : "a"(1), "b"(0));
}
