// G1 and G2 from the clover term. Sums the singular blocks, |G2 - G1^2|^2, |G1|^2 and log |det (A^2 - T^2)|.
#include "clover.h"

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  Record<4 * CLOVER_BLOCK> record;
  record.fetch(a.clover, item);
  double clover[2 * CLOVER_BLOCK], first[2 * GENERAL_BLOCK], second[2 * GENERAL_BLOCK];
  decode<double, 2 * CLOVER_BLOCK>(record, 0, clover);
  ROLLED for (int chirality = 0; chirality < 2; chirality++) {
    Square<6> g1, g2;
    inverse_parts(expanded<CLOVER_BLOCK>(clover + CLOVER_BLOCK * chirality), {a.root_re, a.root_im}, g1, g2,
                  sums[3]);
    sums[0] += !(norm2(g1) + fabs(a.root_im * a.root_im) * norm2(g2) < a.singular_norm2);
    sums[1] += norm2(g2 - g1 * g1);
    sums[2] += norm2(g1);
    put_block(first + GENERAL_BLOCK * chirality, g1);
    put_block(second + GENERAL_BLOCK * chirality, g2);
  }
  store_numbers<double>(a.first, item, first);
  store_numbers<double>(a.second, item, second);
}
