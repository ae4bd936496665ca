// A stand-in for libcupti.so, with the behaviour that its headers describe. VERSION is that of its API.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda.h"

enum { INVALID = 1, NO_MORE = 12, IN_USE = 39, DRIVER_CALLS = 1, MOST_BUFFERS = 4096 };

typedef struct { uint8_t *bytes; size_t size, used, room; uint64_t done; } Buffer;
typedef struct { uint32_t site; const char *function; void *others[6]; uint32_t correlation; } Call;

static void (*subscriber)(void *, uint32_t, uint32_t, const Call *);
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint64_t (*clock_of_tool)(void);
static char is_enabled[1024], is_wanted[64];
static Buffer buffers[MOST_BUFFERS];
static size_t buffer_count, dropped;
static uint32_t last_correlation;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

int cuptiGetVersion(uint32_t *version) { return *version = VERSION, 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return clock_of_tool = clock, 0; }
int cuptiActivityRegisterCallbacks(void *empty, void *full) { return request = empty, complete = full, 0; }
int cuptiActivityEnable(uint32_t kind) { return is_wanted[kind] = 1, 0; }
int cuptiActivityDisable(uint32_t kind) { return is_wanted[kind] = 0; }

int cuptiSubscribe(void **handle, void *callback, void *data) {
  if (subscriber || getenv("CUPTI_IN_USE")) return IN_USE;
  return *handle = subscriber = callback, 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t function, const char **name) {
  static const char *const names[1024] = {
      [LAUNCH] = "cuLaunchKernel", [GRAPH_LAUNCH] = "cuGraphLaunch",    [COPY] = "cuMemcpyHtoD_v2",
      [FILL] = "cuMemsetD8Async",  [SYNCHRONIZE] = "cuCtxSynchronize",
  };
  *name = domain == DRIVER_CALLS && function < 1024 ? names[function] : 0;
  return *name ? 0 : INVALID;
}

int cuptiEnableCallback(uint32_t enable, void *handle, uint32_t domain, uint32_t function) {
  if (handle != subscriber || domain != DRIVER_CALLS) return INVALID;
  return is_enabled[function] = enable, 0;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
  return *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_SEQ_CST), 0;
}

int cuptiActivityGetNextRecord(uint8_t *bytes, size_t used, uint8_t **record) {
  static const int sizes[] = {[1] = 96, [2] = 88, [10] = 216};
  *record = *record ? *record + sizes[**record] : bytes;
  return *record < bytes + used ? 0 : NO_MORE;
}

// A buffer is handed over only once all its work is done, unless that is forced.
int cuptiActivityFlushAll(uint32_t forced) {
  pthread_mutex_lock(&lock);
  size_t kept = 0;
  uint64_t now = stand_in_now();
  for (Buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++) {
    if (buffer->done > now && !forced) {
      buffers[kept++] = *buffer;
      continue;
    }
    for (uint8_t *record = 0; !cuptiActivityGetNextRecord(buffer->bytes, buffer->used, &record);)
      if (((uint64_t *)record)[3] > now) memset(record + 16, 0, 16);
    complete(0, 0, buffer->bytes, buffer->size, buffer->used);
  }
  buffer_count = kept;
  pthread_mutex_unlock(&lock);
  return 0;
}

uint64_t stand_in_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return clock_of_tool ? clock_of_tool() : time.tv_sec * 1000000000ull + time.tv_nsec;
}

uint32_t stand_in_enter(uint32_t function) {
  Call call = {.correlation = __atomic_add_fetch(&last_correlation, 1, __ATOMIC_SEQ_CST)};
  cuptiGetCallbackName(DRIVER_CALLS, function, &call.function);
  for (; is_enabled[function] && call.site < 2; call.site++) subscriber(0, DRIVER_CALLS, function, &call);
  return call.correlation;
}

// A kernel named "dropped" is.
void stand_in_record(const void *record, uint32_t size) {
  const uint64_t *words = record;
  uint32_t kind = words[0];
  if (!is_wanted[kind]) return;
  pthread_mutex_lock(&lock);
  Buffer *buffer = buffers + buffer_count - 1;
  if (buffer_count == MOST_BUFFERS || (kind == 10 && !strcmp((const char *)words[13], "dropped"))) {
    __atomic_add_fetch(&dropped, 1, __ATOMIC_SEQ_CST);
  } else {
    if (!buffer_count || !buffer->room || buffer->used + size > buffer->size) {
      *(buffer = buffers + buffer_count++) = (Buffer){0};
      request(&buffer->bytes, &buffer->size, &buffer->room);
      if (!buffer->room) buffer->room = -1;
    }
    memcpy(buffer->bytes + buffer->used, record, size);
    buffer->used += size, buffer->room--;
    if (words[3] > buffer->done) buffer->done = words[3];
  }
  pthread_mutex_unlock(&lock);
}
