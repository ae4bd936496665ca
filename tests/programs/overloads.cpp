// Functions that differ only in their types.
#include "spend.h"

namespace shapes {
OWN_FRAME void area(int) { SPEND(60); }
OWN_FRAME void area(double) { SPEND(60); }

template <class Side> struct Box {
  OWN_FRAME void fill() const { SPEND(60); }
};
}  // namespace shapes

int main() {
  shapes::area(1);
  shapes::area(1.0);
  shapes::Box<char>().fill();
  shapes::Box<long>().fill();
}
