/* The loops for any CPU, with the vectors that its architecture always has. */
#include "kernels/cpu/loops.h"

const struct simd simd_portable = LOOPS_NAMED("portable");
