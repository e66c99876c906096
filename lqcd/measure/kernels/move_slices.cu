// Copies between a plain array and the listed slots of time slices. An item is a slice and an entry of the list.
// The plain array has a record of NUMBERS complex numbers for each slice, column and entry, with a.strides.
#include "slices.h"

LQCD_FN void work(const Args& a, int item, int column, double*) {
  const long long slice = item / a.listed, entry = item % a.listed;
  const int slot = ((const int*)a.list)[entry];
  char* packed = column_at<NUMBERS>(a, a.packed, slice * a.groups + column);
  Numbers<NUMBERS>* plain =
      (Numbers<NUMBERS>*)a.plain + slice * a.strides[0] + (long long)column * a.strides[1] + entry * a.strides[2];
  if constexpr (OUTWARD)
    *plain = load_numbers<NUMBERS>(packed, slot);
  else
    store_numbers<NUMBERS>(packed, slot, Numbers<NUMBERS>(*plain));
}
