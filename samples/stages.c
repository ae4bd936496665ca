// Spends its two arguments, in milliseconds, in solve and in output. Built with -DLEGACY,
// it also spends 100 ms in convert.
#include <stdlib.h>

#include "spend.h"

static OWN_FRAME void solve(int ms) { SPEND(ms); }
OWN_FRAME void output(int ms) { SPEND(ms); }
OWN_FRAME void convert(void) { SPEND(100); }

int main(int count, char **arguments) {
  if (count != 3) return 2;
#ifdef LEGACY
  convert();
#endif
  solve(atoi(arguments[1]));
  output(atoi(arguments[2]));
}
