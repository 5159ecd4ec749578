/* Makes a program print, at its exit, the work that each rank has given the CUDA double. */
#include "cuda_double.h"

#include <inttypes.h>
#include <stdio.h>

__attribute__((destructor)) static void print_counts(void) {
    printf("counts: %" PRId64 " all-gathers, %" PRId64 " sends, %" PRId64 " launches, %" PRId64
           " copies, %" PRId64 " allocations\n",
           cuda_double_count(CUDA_DOUBLE_NCCL_ALL_GATHERS), cuda_double_count(CUDA_DOUBLE_NCCL_SENDS),
           cuda_double_count(CUDA_DOUBLE_LAUNCHES), cuda_double_count(CUDA_DOUBLE_COPIES),
           cuda_double_count(CUDA_DOUBLE_DEVICE_ALLOCS));
}
