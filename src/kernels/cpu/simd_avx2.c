/* The loops for AVX2; build.cmake gives the flags. */
#ifdef __x86_64__
#include "kernels/cpu/loops.h"

const struct simd simd_avx2 = LOOPS_NAMED("AVX2");
#endif
