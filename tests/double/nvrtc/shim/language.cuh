// The shim lets g++ compile CUDA source for the host. The build joins its parts into one text, this one
// first. It includes nothing, because every kernel pays for parsing it. core/kernel.h is the other side of
// the cuda_double_ names.

// The calls that -fsanitize=thread,alignment,bounds put in go to the double, not to a sanitizer's run time.
asm(".irp "
    "hook,init,read1,read2,read4,read8,read16,read_range,write1,write2,write4,write8,write16,write_range\n"
    ".set __tsan_\\hook, cuda_double_\\hook\n"
    ".endr\n"
    ".set __ubsan_handle_type_mismatch_v1_abort, cuda_double_misaligned\n"
    ".set __ubsan_handle_out_of_bounds_abort, cuda_double_bad_index\n"
    ".set __ubsan_handle_divrem_overflow_abort, cuda_double_bad_division\n"
    ".set memcpy, cuda_double_memcpy\n"
    ".set memmove, cuda_double_memcpy\n"
    ".set memset, cuda_double_memset\n");

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
// The instrumentation misses a struct that a call takes from or returns into memory, so no call may remain.
#define __global__ __attribute__((flatten))
#define __noinline__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
// Blocks run one at a time, so a static serves. The module's .bss is then its shared memory.
#define __shared__ static
#define NULL __null

typedef unsigned long size_t;
typedef long ptrdiff_t;

extern "C" {
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
int printf(const char *, ...);
}

namespace cuda_double {

template <class T>
struct Same {
    typedef T Type;
};

} // namespace cuda_double
