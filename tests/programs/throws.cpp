// Spends 200 ms in two threads, throwing exceptions and loading a library again and again.
#include <dlfcn.h>

#include <stdexcept>
#include <thread>

#undef _GNU_SOURCE
#include "spend.h"

OWN_FRAME static void fail(int depth) {
  if (depth == 0) throw std::runtime_error("as planned");
  fail(depth - 1);
}

extern "C" OWN_FRAME void work() {
  for (double end = thread_ms() + 100; thread_ms() < end; dlclose(dlopen("./plugin.so", RTLD_NOW))) {
    try {
      fail(10);
    } catch (const std::exception &) {
    }
  }
}

int main() {
  std::thread other(work);
  work();
  other.join();
}
