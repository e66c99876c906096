// Cut a stack of vectors, given by parity, into the pieces of some aggregates. A group is one vector.
// The pieces have room for a.vectors, and these go there from a.first on.
#include "blocked.h"

LQCD_FN void work(const Args& a, int item, int vector, double*) {
  const int site = ((const int*)a.members)[item];
  const Spinor<float> v = load_spinor<Store>(column_of<Store>(site % 2 ? a.odd : a.even, vector, a.padded), site / 2);
  UNROLL for (int chirality = 0; chirality < 2; chirality++)
    Piece(a.to, item / a.places, chirality, a.vectors, a.first + vector, a.places, item % a.places).store(v, chirality);
}
