// Has the given number of sleeping threads, and starts more from when the file `breed` exists. For each
// number on stdin, forty threads from the first to the last spend that many milliseconds, and it prints it.
#include "spend.h"
#include <semaphore.h>

static sem_t done;
static volatile int ms, told;
static struct { sem_t go; } places[4000];
static volatile int started;

OWN_FRAME static void as_told(void) { SPEND(ms); }

static void *obey(void *place) {
  for (;; sem_post(&done)) sem_wait(place), as_told();
}

static void start_one(void) {
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 1 << 18);
  sem_init(&places[started].go, 0, 0);
  if (pthread_create(&thread, &small, obey, &places[started])) abort();
  started++;
}

static void *breed(void *unused) {
  while (access("breed", F_OK)) usleep(200);
  while (!told && started < 4000) start_one(), usleep(300);
  return unused;
}

int main(int count, char **arguments) {
  pthread_t breeder;
  sem_init(&done, 0, 0);
  while (started < atoi(arguments[1])) start_one();
  pthread_create(&breeder, 0, breed, 0);
  for (int number; scanf("%d", &number) == 1; fflush(stdout)) {
    if (number > 0 && !told++) pthread_join(breeder, 0);
    ms = number;
    for (int part = 0; number > 0 && part < 40; part++) sem_post(&places[(started - 1) * part / 39].go), sem_wait(&done);
    printf("%d\n", number);
  }
}
