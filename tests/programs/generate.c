// A JIT compiler for x86-64. It generates `first` and then `second` at one address, and each calls the
// function that is named after it. Its argument says how it announces them. It prints its perf map's path.
#include "spend.h"
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>

// push %rbp; mov %rsp, %rbp; mov $300000, %ecx; 1: dec %ecx; jnz 1b; call *%rdi; pop %rbp; ret
static const char WITH_RECORD[] = "\x55\x48\x89\xe5\xb9\xe0\x93\x04\x00\xff\xc9\x75\xfc\xff\xd7\x5d\xc3";
// The same with %rbx pushed, and the frame pointer left as the caller's.
static const char WITHOUT_RECORD[] = "\x53\x90\x90\x90\xb9\xe0\x93\x04\x00\xff\xc9\x75\xfc\xff\xd7\x5b\xc3";

static char *code, map_path[64];
static const char *how;
static int dump;

OWN_FRAME static void from_first(void) { COUNT_DOWN(300000); }
OWN_FRAME static void from_second(void) { COUNT_DOWN(300000); }

OWN_FRAME static void run(void (*callback)(void)) {
  for (double end = thread_ms() + 200; thread_ms() < end;) ((void (*)(void (*)(void)))code)(callback);
}

static void add_line(const char *path, const char *name) {
  FILE *map = fopen(path, "a");
  fprintf(map, "%lx %zx %s\n", (uintptr_t)code, sizeof WITH_RECORD, name);
  fclose(map);
}

static void open_dump(void) {
  char path[64];
  sprintf(path, "jit-%d.dump", getpid());
  dump = open(path, O_CREAT | O_RDWR, 0600);
  uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
  write(dump, header, sizeof header);
  mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);
}

static void add_record(const char *name) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  struct {
    uint32_t kind, size;
    uint64_t time;
    uint32_t pid, tid;
    uint64_t mapped, address, length, index;
  } load = {0, sizeof load + strlen(name) + 1 + sizeof WITH_RECORD, now.tv_sec * 1000000000ull + now.tv_nsec,
            getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, sizeof WITH_RECORD};
  write(dump, &load, sizeof load);
  write(dump, name, strlen(name) + 1);
  write(dump, code, sizeof WITH_RECORD);
}

static void generate(const char *name) {
  memcpy(code, getenv("WITHOUT_RECORD") ? WITHOUT_RECORD : WITH_RECORD, sizeof WITH_RECORD);
  if (!strcmp(how, "map")) add_line(map_path, name);
  if (!strcmp(how, "dump")) add_record(name);
}

int main(int count, char **arguments) {
  how = arguments[1];
  code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  sprintf(map_path, "/tmp/perf-%d.map", getpid());
  puts(map_path);
  unlink(map_path);
  if (!strcmp(how, "dump")) open_dump();
  if (!strcmp(how, "link")) {
    add_line("foreign.map", "foreign");
    symlink(realpath("foreign.map", NULL), map_path);
  }
  if (!strcmp(how, "stale")) {
    // It gets its name only once it looks old.
    char draft[80];
    sprintf(draft, "%s.draft", map_path);
    add_line(draft, "foreign");
    utimensat(AT_FDCWD, draft, (struct timespec[]){{1000}, {1000}}, 0);
    rename(draft, map_path);
  }
  generate("first");
  run(from_first);
  generate("second");
  run(from_second);
}
