// Vectors of the fine lattice in pieces, as complex floats [aggregate, chirality, vector, component, place].
// A site of a table is twice its number within its parity, plus that parity.
#include "octets.h"
#include "spinor.h"

struct Piece {
  Pair* first;
  int places;

  LQCD_FN Piece(char* array, long long aggregate, int chirality, int vectors, int vector, int places, int place)
      : first((Pair*)array + ((2 * aggregate + chirality) * vectors + vector) * 6 * places + place), places(places) {}

  LQCD_FN HalfSpinor<float> load() const {
    HalfSpinor<float> h;
    UNROLL for (int k = 0; k < 3; k++) {
      const Pair upper = first[2 * k * places], lower = first[(2 * k + 1) * places];
      h.q[k] = quad_of(upper.re, upper.im, lower.re, lower.im);
    }
    return h;
  }

  LQCD_FN void store(const Spinor<float>& s, int chirality) const {
    UNROLL for (int k = 0; k < 6; k++) {
      const Quad<float>& q = s.q[3 * chirality + k / 2];
      first[k * places] = {component(q, k % 2 * 2), component(q, k % 2 * 2 + 1)};
    }
  }
};
