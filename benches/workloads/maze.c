// The fixed part of the program that harness/maze.py generates.
// Usage: maze CPU_SECONDS LEAST_WALL_SECONDS REQUESTS
//
// A request's number decides its whole call path, so REQUESTS bounds the number of distinct paths.
#define _GNU_SOURCE
#include "maze.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double cpu_per_thread, least_wall;
static u64 requests;
static volatile u64 sink;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *serve(void *argument) {
    u64 thread = (u64)argument, role = thread % ROLES, state = thread + 1;
    char name[16];
    snprintf(name, sizeof name, "%s-%u", roles[role].name, (unsigned)(thread / ROLES));
    pthread_setname_np(pthread_self(), name);
    double start = now(CLOCK_MONOTONIC), done;
    do {
        for (int i = 0; i < 256; i++) {
            state = advance(state);
            double uniform = (state >> 11) * 0x1p-53;
            u64 request = uniform * uniform * (requests / ROLES);
            sink = roles[role].entry(scatter(request * ROLES + role));
        }
        // However many cores there are, the timeline is as long.
        done = now(CLOCK_THREAD_CPUTIME_ID) / cpu_per_thread;
        double ahead = done * least_wall - (now(CLOCK_MONOTONIC) - start);
        if (ahead > 0)
            usleep(ahead * 1e6);
    } while (done < 1);
    return NULL;
}

int main(int argc, char **argv) {
    cpu_set_t cores;
    if (argc != 4 || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 2;
    u64 count = (CPU_COUNT(&cores) + ROLES - 1) / ROLES * ROLES;
    cpu_per_thread = atof(argv[1]) / count;
    least_wall = atof(argv[2]);
    requests = atol(argv[3]);
    pthread_t threads[count];
    for (u64 i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, serve, (void *)i) != 0)
            return 1;
    for (u64 i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
