// One second: half in mix under knead, a fifth in mix under whisk, a fifth in bake,
// and a tenth in glaze, which is inlined into bake.
#include "spend.h"

OWN_FRAME void mix(int ms) { SPEND(ms); }
OWN_FRAME void knead(void) { mix(500); }
OWN_FRAME void whisk(void) { mix(200); }

ALWAYS_INLINE void glaze(void) { SPEND(100); }

OWN_FRAME void bake(void) {
  SPEND(200);
  glaze();
}

int main(void) {
  knead();
  whisk();
  bake();
}
