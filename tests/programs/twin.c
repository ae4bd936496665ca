// Built twice under two names, once with -DOTHER, it gives `main` two static callees called `helper`.
#include "spend.h"

OWN_FRAME static void helper(void) { SPEND(60); }

typedef void (*function)(void);

#ifdef OTHER
function other_helper(void) { return helper; }
#else
function other_helper(void);

int main(void) {
  helper();
  other_helper()();
}
#endif
