// Reaches `work` through the unusual kind of frame that its argument names.
#include "spend.h"
#include <signal.h>
#include <sys/wait.h>
#include <ucontext.h>

#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static int work_ms = 100;
OWN_FRAME void work(void) { SPEND(work_ms); }

// With a size that varies too, GCC finds this frame through a pointer that it saves.
OWN_FRAME static void realigned_twice(int size) {
  _Alignas(128) char fixed[128];
  char varying[size];
  KEEP(fixed);
  KEEP(varying);
  work();
}

OWN_FRAME static void realigned(void) {
  _Alignas(256) char fixed[256];
  KEEP(fixed);
  realigned_twice(1000);
}

OWN_FRAME static void handler(int signal) { work(); }
OWN_FRAME static void interrupted(void) { raise(SIGUSR1); }

OWN_FRAME static void same_stack(void) {
  signal(SIGUSR1, handler);
  interrupted();
}

OWN_FRAME static void signal_stack(void) {
  sigaltstack(&(stack_t){.ss_sp = malloc(100000), .ss_size = 100000}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  interrupted();
}

OWN_FRAME static void *in_thread(void *unused) {
  signal_stack();
  return unused;
}

OWN_FRAME static void threads_signal_stack(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
}

OWN_FRAME static void read_clock(void) {
  struct timespec time;
  for (double end = thread_ms() + work_ms; thread_ms() < end;)
    for (int call = 0; call < 10000; call++) clock_gettime(CLOCK_MONOTONIC, &time);
}

OWN_FRAME _Noreturn static void never_returns(void) {
  work();
  exit(0);
}

// Its return address is the first byte of whatever follows it.
OWN_FRAME static void ends_with_call(void) { never_returns(); }

OWN_FRAME static void forks(void) {
  if (!fork()) never_returns();
  wait(NULL);
}

OWN_FRAME static void vforks(void) {
  if (!vfork()) {
    work();
    _exit(0);
  }
  wait(NULL);
}

OWN_FRAME static void coroutine(void) { work(); }

OWN_FRAME static void switches_context(void) {
  ucontext_t home, away;
  getcontext(&away);
  away.uc_stack = (stack_t){.ss_sp = malloc(100000), .ss_size = 100000};
  away.uc_link = &home;
  makecontext(&away, coroutine, 0);
  swapcontext(&home, &away);
}

int main(int count, char **arguments) {
  if (count > 2) work_ms = atoi(arguments[2]);
#define KIND(name) if (!strcmp(arguments[1], #name)) name()
  KIND(realigned);
  KIND(same_stack);
  KIND(signal_stack);
  KIND(threads_signal_stack);
  KIND(read_clock);
  KIND(ends_with_call);
  KIND(forks);
  KIND(vforks);
  KIND(switches_context);
}
