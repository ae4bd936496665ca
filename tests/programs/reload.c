// Loads, runs and unloads each build of plugin.c that it is given, and prints where it was.
// An argument that is no path is a shell command.
#include "spend.h"
#include <dlfcn.h>

OWN_FRAME static void load_and_run(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  void (*enter)(void) = dlsym(library, "enter");
  printf("%p\n", enter);
  enter();
  dlclose(library);
}

int main(int count, char **arguments) {
  for (int at = 1; at < count; at++)
    if (arguments[at][0] == '.') load_and_run(arguments[at]);
    else if (system(arguments[at])) return 1;
}
