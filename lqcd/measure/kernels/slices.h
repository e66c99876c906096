// Time slices as Gaussian smearing stores them: [slice, column, slot], with a.slots records in each column.
// A column is one spinor of a stack, or one direction of the links. A record is N complex numbers.
#include "colour.h"

template <int N> struct Numbers {
  Complex e[N];
};

template <int N> LQCD_FN char* column_at(const Args& a, char* field, int column) {
  return field + 16ll * N * a.slots * column;
}

template <int N> LQCD_FN Numbers<N> load_numbers(const char* column, int slot) {
  Record<4 * N> record;
  record.fetch(column, slot);
  Numbers<N> result;
  UNROLL for (int k = 0; k < N; k++)
    result.e[k] = {number<double>(record, 2 * k), number<double>(record, 2 * k + 1)};
  return result;
}

template <int N> LQCD_FN void store_numbers(char* column, int slot, const Numbers<N>& numbers) {
  Draft<4 * N> draft;
  UNROLL for (int k = 0; k < N; k++)
    set_pair<double>(draft, 2 * k, numbers.e[k].re, numbers.e[k].im);
  draft.commit(column, slot);
}
