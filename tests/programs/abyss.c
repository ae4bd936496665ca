// Spends its time 100,000 calls deep.
#include "spend.h"

volatile int returns;

OWN_FRAME void bottom(void) { SPEND(300); }

OWN_FRAME void descend(int depth) {
  if (depth > 1) descend(depth - 1);
  else bottom();
  returns++;
}

int main(void) { descend(100000); }
