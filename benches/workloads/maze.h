// What maze.c shares with the functions that harness/maze.py generates.
typedef unsigned long long u64;

#define INLINED static inline __attribute__((always_inline))
#define ROLES 6

extern const struct role {
    const char *name;
    u64 (*entry)(u64);
} roles[ROLES];

INLINED u64 advance(u64 state) {
    return state * 6364136223846793005u + 1442695040888963407u;
}

INLINED u64 scatter(u64 state) {
    state = advance(state);
    return advance(state ^ state >> 29);
}

INLINED u64 fold(u64 sum) {
    return sum * sum + 1;
}
