// A library whose `enter` prints whether `new` was its own.
#include <cstddef>
#include <cstdio>

alignas(16) static char pool[64];

void *operator new(std::size_t) { return pool; }

extern "C" void enter() {
  void *(*volatile allocate)(std::size_t) = operator new;
  std::puts(allocate(8) == pool ? "from the pool" : "from elsewhere");
}
