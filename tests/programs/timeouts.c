// Writes a byte at a time, until a timer's handler has jumped out of that 300 times.
#include "spend.h"
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

static sigjmp_buf start;
static volatile int jumps;

static void time_out(int signal) {
  if (++jumps <= 300) siglongjmp(start, 1);
}

int main(void) {
  int sink = open("/dev/null", O_WRONLY);
  signal(SIGALRM, time_out);
  if (!sigsetjmp(start, 1)) setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, 0);
  while (jumps <= 300)
    if (write(sink, "x", 1) != 1) return 1;
}
