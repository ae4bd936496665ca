// Scenarios for the stand-in driver, chosen by the first argument.
#include "../spend.h"
#include <dlfcn.h>
#include <signal.h>

#include "cuda.h"

OWN_FRAME void upload(void) {
  cuMemcpyHtoD_v2(7, 64 << 20, 10);
  cuMemsetD8Async(7, 1 << 20, 1);
}

OWN_FRAME void solve(void) {
  for (int step = 0; step < 20; step++) cuLaunchKernel((Kernel){"_Z11long_kernelv", 0, 13, 5});
  cuCtxSynchronize();
}

OWN_FRAME void replay(void) {
  cuGraphLaunch((Kernel[]){{"_Z4leftIfEvPT_", 0, 13, 8}, {"right", 0, 14, 12}}, 2);
  cuCtxSynchronize();
}

OWN_FRAME void load_batch(void) { usleep(200000); }
OWN_FRAME void prepare(void) { SPEND(100); }
OWN_FRAME void *helper(void *unused) { return pause(), unused; }

OWN_FRAME void *second_device(void *unused) {
  cuLaunchKernel((Kernel){"other", 1, 2, 30});
  cuCtxSynchronize();
  load_batch();
  return unused;
}

int main(int count, char **arguments) {
  pthread_t thread;
  cuInit(0);
  pthread_create(&thread, 0, helper, 0);
  upload();
  solve();
  if (!strcmp(arguments[1], "steps")) {
    load_batch();
    replay();
    prepare();
  } else if (!strcmp(arguments[1], "devices")) {
    pthread_create(&thread, 0, second_device, 0);
    pthread_join(thread, 0);
  } else if (!strcmp(arguments[1], "losses")) {
    cuLaunchKernel((Kernel){"dropped", 0, 13, 1});
    cuLaunchKernel((Kernel){"unfinished", 0, 13, 1e6});
    _exit(0);
  } else if (!strcmp(arguments[1], "taken")) {
    void (*disable)(int) = dlsym(dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD), "cuptiActivityDisable");
    disable(10);
    solve();
    load_batch();
  } else if (!strcmp(arguments[1], "exec")) {
    execl(arguments[0], arguments[0], "none", NULL);
  } else if (!strcmp(arguments[1], "crash")) {
    while (access("go", F_OK)) usleep(10000);
    raise(SIGKILL);
  }
}
