/* The loops for AVX-512; build.cmake gives the flags. */
#ifdef __x86_64__
#include "kernels/cpu/loops.h"

const struct simd simd_avx512 = LOOPS_NAMED("AVX-512");
#endif
