// Three tenths of a second in the loop of line 8, inlined into the loop of line 12; then one in that of line 14.
#include "spend.h"

#define STEP(x) __asm__ volatile("" : "+r"(x))

ALWAYS_INLINE void row(long columns) {
  // The inner loop.
  for (long column = 0; column < columns; column++) STEP(column);
}

OWN_FRAME void table(long rows, long columns) {
  for (long at = 0; at < rows; at++) row(columns);
}
OWN_FRAME void line(long length) { for (long at = 0; at < length; at++) STEP(at); }

int main(void) {
  for (double end = thread_ms() + 300; thread_ms() < end;) table(30, 10000);
  for (double end = thread_ms() + 100; thread_ms() < end;) line(300000);
}
