// A stand-in for libcuda.so.1. Its devices only note when each stream will next be free.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda.h"

static uint32_t (*enter)(uint32_t);
static void (*record)(const void *, uint32_t);
static uint64_t (*now)(void);
static uint64_t free_from[2][16];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int cuDriverGetVersion(int *version) {
  *version = getenv("DRIVER_VERSION") ? atoi(getenv("DRIVER_VERSION")) : 13000;
  return 0;
}

static int attach(struct dl_phdr_info *library, size_t size, void *unused) {
  void *cupti = strstr(library->dlpi_name, "libcupti") ? dlopen(library->dlpi_name, RTLD_NOW | RTLD_NOLOAD) : 0;
  if (!cupti) return 0;
  enter = dlsym(cupti, "stand_in_enter"), record = dlsym(cupti, "stand_in_record"), now = dlsym(cupti, "stand_in_now");
  return 1;
}

int cuInit(unsigned flags) {
  const char *tool = getenv("CUDA_INJECTION64_PATH");
  void *library = tool ? dlopen(tool, RTLD_NOW) : 0;
  int (*start)(void) = library ? dlsym(library, "InitializeInjection") : 0;
  if (start) start();
  dl_iterate_phdr(attach, 0);
  return 0;
}

// Queues work, and fills in the fields that all kinds of record have.
static void run(uint32_t *fields, int size, int device, int stream, double ms) {
  if (!record) return;
  pthread_mutex_lock(&lock);
  uint64_t *end = &free_from[device][stream], time = now(), start = *end > time ? *end : time;
  *end = start + (uint64_t)(ms * 1e6);
  memcpy(fields + 4, (uint64_t[]){start, *end}, 16);
  pthread_mutex_unlock(&lock);
  record(fields, size);
}

__attribute__((noinline)) static uint32_t issue(uint32_t function) { return enter ? enter(function) : 0; }

static void launch(Kernel kernel, uint32_t correlation) {
  uint32_t fields[54] = {10, [10] = kernel.device, [12] = kernel.stream, [23] = correlation};
  memcpy(fields + 26, &kernel.name, 8);
  run(fields, sizeof fields, kernel.device, kernel.stream, kernel.ms);
}

int cuLaunchKernel(Kernel kernel) {
  launch(kernel, issue(LAUNCH));
  return 0;
}

int cuGraphLaunch(const Kernel *kernels, int count) {
  uint32_t correlation = issue(GRAPH_LAUNCH);
  for (int at = 0; at < count; at++) launch(kernels[at], correlation);
  return 0;
}

int cuMemcpyHtoD_v2(int stream, uint64_t bytes, double ms) {
  uint32_t fields[24] = {1, 1, bytes, bytes >> 32, [10] = stream, [11] = issue(COPY)};
  run(fields, sizeof fields, 0, stream, ms);
  return 0;
}

int cuMemsetD8Async(int stream, uint64_t bytes, double ms) {
  uint32_t fields[22] = {2, 0, bytes, bytes >> 32, [10] = stream, [11] = issue(FILL)};
  run(fields, sizeof fields, 0, stream, ms);
  return 0;
}

int cuCtxSynchronize(void) {
  issue(SYNCHRONIZE);
  uint64_t last = 0;
  pthread_mutex_lock(&lock);
  for (int at = 0; at < 32; at++)
    if (free_from[at / 16][at % 16] > last) last = free_from[at / 16][at % 16];
  pthread_mutex_unlock(&lock);
  while (now && now() < last) nanosleep(&(struct timespec){0, 500000}, 0);
  return 0;
}
