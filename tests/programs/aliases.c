// Functions whose symbols are not what their source calls them.
#include "spend.h"

OWN_FRAME void __internal_fetch(void) { SPEND(60); }
void fetch(void) __attribute__((weak, alias("__internal_fetch")));
static void __GI_fetch(void) __attribute__((used, alias("__internal_fetch")));

struct pair {
  int ms, unused;
};

// GCC passes it the one field.
__attribute__((noinline)) static void by_field(const struct pair *pair) {
  int ms = pair->ms;
  SPEND(ms);
}

__attribute__((cold, noipa)) static void rarely(void) {}

// GCC moves the branch away.
OWN_FRAME static void with_cold_branch(int taken) {
  if (taken) {
    rarely();
    SPEND(60);
    rarely();
  }
  thread_ms();
}

// GCC inlines the test, and splits off the rest.
void with_early_exit(int taken) {
  if (__builtin_expect(!taken, 1)) return;
  SPEND(10);
  SPEND(10);
  SPEND(10);
  SPEND(10);
  SPEND(10);
  SPEND(10);
}

int main(int count, char **arguments) {
  __internal_fetch();
  by_field(&(struct pair){59 + count, count});
  with_cold_branch(count);
  with_early_exit(count > 5);
  with_early_exit(count > 6);
  void (*volatile whole)(int) = with_early_exit;
  whole(count);
}
