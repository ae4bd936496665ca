// 200 ms each in a thread, in a forked child, and in that child after it has called exec.
#include "spend.h"
#include <sys/wait.h>

OWN_FRAME void after_fork(void) { SPEND(200); }
OWN_FRAME void after_exec(void) { SPEND(200); }

OWN_FRAME void *in_thread(void *unused) {
  pthread_setname_np(pthread_self(), "helper");
  SPEND(200);
  return unused;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    after_exec();
    return 0;
  }
  if (fork() == 0) {
    after_fork();
    execl(argv[0], argv[0], "again", NULL);
    abort();
  }
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
  wait(NULL);
}
