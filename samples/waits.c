// Works and waits in the way that is named, and prints how many milliseconds each part really took.
#include "spend.h"
#include <poll.h>
#include <sched.h>

static double wall_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

// The time for which the calling thread is off the CPU in a statement.
#define OFF_CPU(statement) ({ double before = wall_ms() - thread_ms(); statement; wall_ms() - thread_ms() - before; })

OWN_FRAME static void work(double ms) { SPEND(ms); }
OWN_FRAME static void doze(void) { if (usleep(300000)) abort(); }
OWN_FRAME static void listen(void) { if (poll(0, 0, 150)) abort(); }
OWN_FRAME static void blink(void) { if (usleep(20)) abort(); }

static void *compete(void *unused) {
  printf("%f\n", OFF_CPU(work(150)));
  return unused;
}

int main(int count, char **arguments) {
  const char *way = count > 1 ? arguments[1] : "long";
  if (!strcmp(way, "long")) {
    work(100);
    double dozed = OFF_CPU(doze());
    printf("%f\n%f\n", dozed, OFF_CPU(listen()));
  } else if (!strcmp(way, "short")) {
    double dozed = OFF_CPU(doze());
    printf("%f\n%f\n", dozed, OFF_CPU(for (int round = 0; round < 2000; round++) blink()));
  } else {
    cpu_set_t one = {0};
    pthread_t other;
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_create(&other, 0, compete, 0);
    compete(0);
    pthread_join(other, 0);
  }
}
