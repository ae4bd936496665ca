// A library. `nothing` returns at once, and `enter` spends 80 ms in `inside`.
#include "spend.h"

void nothing(void) {}
OWN_FRAME static void inside(void) { SPEND(80); }
void enter(void) { inside(); }
