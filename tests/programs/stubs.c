// Calls into plugin.c, through the PLT.
#include "spend.h"

void nothing(void), enter(void);

OWN_FRAME static void call_often(void) {
  for (double end = thread_ms() + 150; thread_ms() < end;)
    for (int call = 0; call < 100000; call++) nothing();
}

int main(void) {
  call_often();
  enter();
}
