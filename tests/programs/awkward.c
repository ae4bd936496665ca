// Spends 200 ms in `work`, in the awkward way that is named, and aborts if anything is not as it left it.
#include "spend.h"
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <ucontext.h>

static char *self;
static sigset_t all;
static volatile int received[NSIG];

OWN_FRAME static void work(double ms) { SPEND(ms); }
OWN_FRAME static void hidden_work(double ms) { SPEND(ms); }
static void count(int signal) { received[signal]++; }

static void in_thread(void *(*routine)(void *), size_t stack) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack);
  assert(!pthread_create(&thread, &attributes, routine, 0) && !pthread_join(thread, 0));
}

static void reap(void) {
  int status;
  assert(wait(&status) > 0 && status == 0);
}

static void *still_blocked(void *unused) {
  sigset_t mask;
  work(100);
  assert(!pthread_sigmask(SIG_BLOCK, 0, &mask) && sigismember(&mask, SIGURG) && sigismember(&mask, SIGPROF));
  assert(!sigpending(&mask) && sigisemptyset(&mask));
  return unused;
}

static void blocks_signals(void) {
  sigprocmask(SIG_SETMASK, &all, 0);
  still_blocked(0);
  in_thread(still_blocked, 1 << 20);
}

static void blocks_signals_unseen(void) {
  unsigned long every = ~0ul, old;
  work(200);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &every, &old, 8);
  hidden_work(200);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &old, 0, 8);
}

static void reads_its_clock(void) {
  for (int turn = 0; turn < 1000; turn++) work(0.2);
}

static void *sleep_on(void *unused) { pause(); return unused; }

static void keeps_a_thread_idle_unseen(void) {
  unsigned long every = ~0ul, old;
  pthread_create(&(pthread_t){0}, 0, sleep_on, 0);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &every, &old, 8);
  hidden_work(400);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &old, 0, 8);
  work(200);
}

static void handles_signals(void) {
  struct sigaction action = {.sa_handler = count, .sa_mask = all}, old;
  for (int number = 1; number < NSIG; number++)
    if (!sigaction(number, &action, &old) && number == SIGURG) assert(old.sa_handler == SIG_DFL);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, 0);
  work(100);
  raise(SIGURG);
  assert(received[SIGPROF] > 0);
  for (int number = 1; number < NSIG; number++) assert(number == SIGPROF || received[number] == (number == SIGURG));
  assert(!sigaction(SIGUSR1, 0, &old) && sigismember(&old.sa_mask, SIGURG));
  assert(signal(SIGURG, SIG_IGN) == count);
  work(100);
}

static void working_handler(int signal) { work(200); }

static void works_in_a_handler(void) {
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = working_handler, .sa_mask = all}, 0);
  raise(SIGUSR1);
}

static void waits_for_the_agents_signal(void) {
  sigset_t none, urgent;
  struct signalfd_siginfo info;
  sigemptyset(&none), sigemptyset(&urgent), sigaddset(&urgent, SIGURG);
  sigprocmask(SIG_BLOCK, &urgent, 0);
  work(100);
  kill(getpid(), SIGURG);
  assert(read(signalfd(-1, &urgent, SFD_NONBLOCK), &info, sizeof info) > 0 && info.ssi_pid == getpid());
  signal(SIGURG, count);
  raise(SIGURG);
  assert(received[SIGURG] == 0 && sigsuspend(&none) == -1 && received[SIGURG] == 1);
  sigprocmask(SIG_UNBLOCK, &urgent, 0);
  work(100);
  assert(received[SIGURG] == 1);
}

static void *at_the_stacks_end(void *unused) {
  pthread_attr_t attributes;
  char *bottom;
  size_t size;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, (void **)&bottom, &size);
  thread_ms();
  char room[(char *)&size - bottom - 600];
  __asm__ volatile("" : : "r"(room) : "memory");
  work(200);
  return unused;
}

static void fills_a_small_stack(void) { in_thread(at_the_stacks_end, PTHREAD_STACK_MIN); }

static void has_a_tiny_signal_stack(void) {
  static char room[5120];
  stack_t old;
  assert(!sigaltstack(&(stack_t){room, 0, sizeof room}, &old) && old.ss_flags == SS_DISABLE);
  work(100);
  assert(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &old) && old.ss_sp == room && old.ss_size == sizeof room);
  work(100);
}

static void polls_between_ticks(void) {
  for (double end = thread_ms() + 200; thread_ms() < end; work(0.5)) {
    errno = EDOM;
    assert(poll(0, 0, 1) == 0 && errno == EDOM);
  }
}

static void plain(void) { work(25); }

static void closes_descriptors(void) {
  assert(open("/dev/null", O_RDONLY) == 3);
  for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
  work(175);
  execl(self, self, "plain", (char *)0);
  abort();
}

static void *replace(void *unused) {
  execle(self, self, "plain", "3", "4", "5", "6", "7", "8", "9", (char *)0, (char *[]){"ONLY=this", 0});
  abort();
}

static void starts_programs(void) {
  char *words[] = {self, "plain", 0}, *none[] = {0};
  pid_t child;
  assert(!posix_spawn(&child, self, 0, 0, words, none)), reap();
  if (!vfork()) execve(self, words, none), _exit(1);
  reap();
  if (!fork()) plain(), _exit(0);
  reap();
  assert(!system("env -i ./app plain") && !system("env LD_PRELOAD= ./app plain"));
  clearenv();
  assert(!system("./app plain"));
  clearenv();
  if (!fork()) execlp(self, self, "plain", (char *)0), _exit(1);
  reap();
  in_thread(replace, 1 << 20);
}

static void *leave(void *unused) { work(70), pthread_exit(unused); }
static void *be_cancelled(void *unused) { return work(70), pthread_cancel(pthread_self()), pause(), abort(), unused; }
static int iso_thread(void *unused) { return work(60), 7; }

static void ends_threads(void) {
  thrd_t thread;
  int result;
  in_thread(leave, 1 << 20), in_thread(be_cancelled, 1 << 20);
  assert(thrd_create(&thread, iso_thread, 0) == thrd_success && thrd_join(thread, &result) == thrd_success && result == 7);
}

static void kills_a_child(void) {
  if (!fork()) work(200), raise(SIGKILL);
  wait(0);
}

static void half_of_it(void) { work(100); }
static void coroutine(void) { work(200); }

static void switches_stacks(void) {
  static ucontext_t home, away;
  getcontext(&away);
  away.uc_stack = (stack_t){malloc(32768), 0, 32768}, away.uc_link = &home;
  makecontext(&away, coroutine, 0);
  swapcontext(&home, &away);
}

static sigjmp_buf before;
static void jump_back(int signal) { siglongjmp(before, 1); }

static void jumps_out_of_its_handler(void) {
  signal(SIGURG, jump_back);
  for (volatile int round = 0; round < 2; round++)
    if (!sigsetjmp(before, 1)) raise(SIGURG), abort();
  work(200);
}

static void carves_a_guard_from_its_stack(void) {
  static ucontext_t home, away;
  long page = sysconf(_SC_PAGESIZE);
  char room[20 * page], *start = room + page - (long)room % page;
  work(100);
  mprotect(start + 10 * page, page, PROT_NONE);
  getcontext(&away);
  away.uc_stack = (stack_t){start, 0, 10 * page}, away.uc_link = &home;
  makecontext(&away, half_of_it, 0);
  swapcontext(&home, &away);
  mprotect(start + 10 * page, page, PROT_READ | PROT_WRITE);
}

static void forbids_system_calls(void) {
  struct sock_filter steps[] = {
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, 0},
      {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, SYS_getcpu},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS},
  };
  work(200);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  assert(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, steps}));
  hidden_work(50);
}

int main(int count, char **arguments) {
  self = arguments[0];
  sigfillset(&all);
  if (count > 2) assert(count == 9 && *arguments[8] == '9' && getenv("ONLY"));
#define WAY(name) if (!strcmp(arguments[1], #name)) return name(), 0
  WAY(blocks_signals); WAY(blocks_signals_unseen); WAY(handles_signals); WAY(works_in_a_handler);
  WAY(waits_for_the_agents_signal); WAY(fills_a_small_stack); WAY(has_a_tiny_signal_stack);
  WAY(polls_between_ticks); WAY(plain); WAY(closes_descriptors); WAY(starts_programs); WAY(ends_threads);
  WAY(kills_a_child); WAY(switches_stacks); WAY(jumps_out_of_its_handler); WAY(carves_a_guard_from_its_stack);
  WAY(forbids_system_calls); WAY(keeps_a_thread_idle_unseen); WAY(reads_its_clock);
  return 1;
}
