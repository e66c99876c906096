// A basis is a table of its vectors' addresses. Single vectors serve every right-hand side of a stack.
#include "spinor.h"

LQCD_FN Spinor<R> basis_vector(const Args& a, int k, int column, Index site) {
  char* field = column_of<OfBasis>(((char* const*)a.basis)[k], column % a.basis_columns, a.padded);
  return convert<R>(load_spinor<OfBasis>(field, site));
}

LQCD_FN Spinor<R> other_vector(const Args& a, char* field, int column, Index site) {
  return convert<R>(load_spinor<OfVector>(column_of<OfVector>(field, column, a.padded), site));
}
