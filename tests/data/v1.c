// The program behind v1.trace, which counts three times as far under `thrice` as under `once`.
// v1.elf is this, built for x86-64 with:
//   gcc -O1 -static -nostdlib -fno-optimize-sibling-calls -Wl,--build-id,-z,noseparate-code v1.c
__attribute__((noipa)) void count(long left) {
  while (left--) __asm__ volatile("" : "+r"(left));
}
__attribute__((noipa)) void thrice(void) { count(300000000); }
__attribute__((noipa)) void once(void) { count(100000000); }

void _start(void) {
  __asm__(".cfi_undefined rip");
  thrice();
  once();
  __asm__ volatile("syscall" : : "a"(60), "D"(0));
}
