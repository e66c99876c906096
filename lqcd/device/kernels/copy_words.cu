// Copy 32-bit words between any two places that a kernel can reach.
#include "platform.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  ((unsigned*)a.to)[item] = ((const unsigned*)a.from)[item];
}
