// Lets g++ compile CUDA source for the host. It includes nothing, because every kernel pays for parsing it.
// core/kernel.h is the other side of the cuda_double_ names.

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

#define CUDA_DOUBLE_VECTORS(T, one, two, three, four, make_two, make_three, make_four)                       \
    struct one {                                                                                             \
        T x;                                                                                                 \
    };                                                                                                       \
    struct alignas(2 * sizeof(T)) two {                                                                      \
        T x, y;                                                                                              \
    };                                                                                                       \
    struct three {                                                                                           \
        T x, y, z;                                                                                           \
    };                                                                                                       \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) four {                                                \
        T x, y, z, w;                                                                                        \
    };                                                                                                       \
    inline two make_two(T x, T y) {                                                                          \
        return {x, y};                                                                                       \
    }                                                                                                        \
    inline three make_three(T x, T y, T z) {                                                                 \
        return {x, y, z};                                                                                    \
    }                                                                                                        \
    inline four make_four(T x, T y, T z, T w) {                                                              \
        return {x, y, z, w};                                                                                 \
    }
#define CUDA_DOUBLE_VECTOR_FAMILY(T, name)                                                                   \
    CUDA_DOUBLE_VECTORS(T, name##1, name##2, name##3, name##4, make_##name##2, make_##name##3, make_##name##4)
CUDA_DOUBLE_VECTOR_FAMILY(signed char, char)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned char, uchar)
CUDA_DOUBLE_VECTOR_FAMILY(short, short)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned short, ushort)
CUDA_DOUBLE_VECTOR_FAMILY(int, int)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned, uint)
CUDA_DOUBLE_VECTOR_FAMILY(long long, longlong)
CUDA_DOUBLE_VECTOR_FAMILY(unsigned long long, ulonglong)
CUDA_DOUBLE_VECTOR_FAMILY(float, float)
CUDA_DOUBLE_VECTOR_FAMILY(double, double)
typedef uint3 dim3;

extern const uint3 threadIdx asm("cuda_double_thread"), blockIdx asm("cuda_double_block");
extern const dim3 blockDim asm("cuda_double_block_dim"), gridDim asm("cuda_double_grid_dim");
constexpr int warpSize = 32;

extern "C" {
int cuda_double_barrier(int vote, int line);
unsigned long cuda_double_shuffle(unsigned mask, unsigned long value, unsigned source);
unsigned cuda_double_ballot(unsigned mask, int vote);
unsigned cuda_double_lane() __attribute__((const));
[[noreturn]] void __trap() asm("cuda_double_trap");
void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
int printf(const char *, ...);
}

// Barriers and warp operations.
inline void __syncthreads(int line = __builtin_LINE()) {
    cuda_double_barrier(0, line);
}
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
    return cuda_double_barrier(vote, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return cuda_double_barrier(vote, line) != 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
    return !cuda_double_barrier(!vote, line);
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __syncwarp(unsigned mask = ~0U) {
    cuda_double_ballot(mask, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return cuda_double_ballot(mask, vote);
}
inline int __any_sync(unsigned mask, int vote) {
    return cuda_double_ballot(mask, vote) != 0;
}
inline int __all_sync(unsigned mask, int vote) {
    return !cuda_double_ballot(mask, !vote);
}
inline unsigned __activemask() {
    return 1U << cuda_double_lane();
} // lanes never run in step here

namespace cuda_double {

template <class T>
struct Same {
    typedef T Type;
};

// `+value` at the callers widens narrow integers, as CUDA's overloads do.
template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
    union {
        unsigned long bits;
        T value;
    } word = {0};
    word.value = value;
    word.bits = cuda_double_shuffle(mask, word.bits, source);
    return word.value;
}

// Threads change only where they wait, so a plain update is atomic.
template <class T>
T exchange(T *target, T value) {
    const T old = *target;
    *target = value;
    return old;
}

template <class T>
T saturate(double value, T low, T high) {
    return value != value ? 0 : value <= (double)low ? low : value >= (double)high ? high : (T)value;
}

struct KernelInfo {
    void (*run)(void **);
    const unsigned *sizes, *alignments;
    unsigned parameters, max_threads, shared_bytes;
};

template <auto kernel>
struct Entry;
template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
    static constexpr unsigned count = sizeof...(Parameters);
    static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0},
                              alignments[] = {alignof(Parameters)..., 0};
    template <int... i>
    __attribute__((no_sanitize("thread", "undefined"))) static void run(void **arguments) {
        kernel(*(Parameters *)arguments[i]...);
    }
    static constexpr KernelInfo info(unsigned max_threads, unsigned shared_bytes) {
        return {run<__integer_pack(count)...>, sizes, alignments, count, max_threads, shared_bytes};
    }
};

} // namespace cuda_double

#define CUDA_DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
CUDA_DOUBLE_EXPORT char *const cuda_double_bounds[] = {__ehdr_start, __bss_start, _end};

template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return cuda_double::shuffle(mask, +value, (cuda_double_lane() & -width) | (source & (width - 1)));
}
template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = cuda_double_lane();
    return cuda_double::shuffle(mask, +value, lane % width >= delta ? lane - delta : lane);
}
template <class T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = cuda_double_lane();
    return cuda_double::shuffle(mask, +value, lane % width + delta < width ? lane + delta : lane);
}
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const unsigned lane = cuda_double_lane(), source = lane ^ (flip & 31);
    return cuda_double::shuffle(mask, +value, source <= (lane | (width - 1)) ? source : lane);
}

// Atomics and cache hints.
#define CUDA_DOUBLE_ATOMIC(name, result)                                                                     \
    template <class T>                                                                                       \
    T name(T *p, typename cuda_double::Same<T>::Type v) {                                                    \
        return cuda_double::exchange<T>(p, result);                                                          \
    }
CUDA_DOUBLE_ATOMIC(atomicAdd, *p + v)
CUDA_DOUBLE_ATOMIC(atomicSub, *p - v)
CUDA_DOUBLE_ATOMIC(atomicExch, v)
CUDA_DOUBLE_ATOMIC(atomicMin, v < *p ? v : *p)
CUDA_DOUBLE_ATOMIC(atomicMax, v > *p ? v : *p)
CUDA_DOUBLE_ATOMIC(atomicAnd, *p &v)
CUDA_DOUBLE_ATOMIC(atomicOr, *p | v)
CUDA_DOUBLE_ATOMIC(atomicXor, *p ^ v)
CUDA_DOUBLE_ATOMIC(atomicInc, *p >= v ? 0 : *p + 1)
CUDA_DOUBLE_ATOMIC(atomicDec, *p == 0 || *p > v ? v : *p - 1)
template <class T>
T atomicCAS(T *p, typename cuda_double::Same<T>::Type expected, typename cuda_double::Same<T>::Type v) {
    return cuda_double::exchange<T>(p, *p == expected ? v : *p);
}
template <class T>
T __ldg(const T *p) {
    return *p;
}
template <class T>
T __ldcg(const T *p) {
    return *p;
}
template <class T>
T __ldcs(const T *p) {
    return *p;
}
template <class T>
void __stcg(T *p, typename cuda_double::Same<T>::Type v) {
    *p = v;
}
template <class T>
void __stcs(T *p, typename cuda_double::Same<T>::Type v) {
    *p = v;
}

// Integers and bits.
inline unsigned __umulhi(unsigned a, unsigned b) {
    return (unsigned long)a * b >> 32;
}
inline int __mulhi(int a, int b) {
    return (long)a * b >> 32;
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline long long __mul64hi(long long a, long long b) {
    return (__int128)a * b >> 64;
}
inline int __clz(int x) {
    return x ? __builtin_clz(x) : 32;
}
inline int __clzll(long long x) {
    return x ? __builtin_clzll(x) : 64;
}
inline int __ffs(int x) {
    return __builtin_ffs(x);
}
inline int __ffsll(long long x) {
    return __builtin_ffsll(x);
}
inline int __popcll(unsigned long long x) {
    return x ? 1 + __popcll(x & (x - 1)) : 0;
}
inline int __popc(unsigned x) {
    return __popcll(x);
}
inline int abs(int x) {
    return x < 0 ? -x : x;
}
inline long abs(long x) {
    return x < 0 ? -x : x;
}
inline long long abs(long long x) {
    return x < 0 ? -x : x;
}
inline long long llabs(long long x) {
    return abs(x);
}
// As on the device, a float minimum or maximum drops a NaN.
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
    return b < a || a != a ? b : a;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
    return b > a || a != a ? b : a;
}
inline unsigned __float_as_uint(float x) {
    return __builtin_bit_cast(unsigned, x);
}
inline int __float_as_int(float x) {
    return __builtin_bit_cast(int, x);
}
inline float __uint_as_float(unsigned x) {
    return __builtin_bit_cast(float, x);
}
inline float __int_as_float(int x) {
    return __builtin_bit_cast(float, x);
}
inline long long __double_as_longlong(double x) {
    return __builtin_bit_cast(long long, x);
}
inline double __longlong_as_double(long long x) {
    return __builtin_bit_cast(double, x);
}
inline int __double2hiint(double x) {
    return __double_as_longlong(x) >> 32;
}
inline int __double2loint(double x) {
    return __double_as_longlong(x);
}
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long)high << 32 | (unsigned)low);
}

// Mathematics, from the host's libm.
#define CUDA_DOUBLE_UNARY(name)                                                                              \
    extern "C" double name(double) noexcept;                                                                 \
    extern "C" float name##f(float) noexcept;                                                                \
    inline float name(float x) {                                                                             \
        return name##f(x);                                                                                   \
    }
#define CUDA_DOUBLE_BINARY(name)                                                                             \
    extern "C" double name(double, double) noexcept;                                                         \
    extern "C" float name##f(float, float) noexcept;                                                         \
    inline float name(float x, float y) {                                                                    \
        return name##f(x, y);                                                                                \
    }
CUDA_DOUBLE_UNARY(exp);
CUDA_DOUBLE_UNARY(exp2);
CUDA_DOUBLE_UNARY(exp10);
CUDA_DOUBLE_UNARY(expm1);
CUDA_DOUBLE_UNARY(log);
CUDA_DOUBLE_UNARY(log2);
CUDA_DOUBLE_UNARY(log10);
CUDA_DOUBLE_UNARY(log1p);
CUDA_DOUBLE_UNARY(sin);
CUDA_DOUBLE_UNARY(cos);
CUDA_DOUBLE_UNARY(tan);
CUDA_DOUBLE_UNARY(asin);
CUDA_DOUBLE_UNARY(acos);
CUDA_DOUBLE_UNARY(atan);
CUDA_DOUBLE_UNARY(sinh);
CUDA_DOUBLE_UNARY(cosh);
CUDA_DOUBLE_UNARY(tanh);
CUDA_DOUBLE_UNARY(asinh);
CUDA_DOUBLE_UNARY(acosh);
CUDA_DOUBLE_UNARY(atanh);
CUDA_DOUBLE_UNARY(erf);
CUDA_DOUBLE_UNARY(erfc);
CUDA_DOUBLE_UNARY(lgamma);
CUDA_DOUBLE_UNARY(tgamma);
CUDA_DOUBLE_UNARY(sqrt);
CUDA_DOUBLE_UNARY(cbrt);
CUDA_DOUBLE_UNARY(fabs);
CUDA_DOUBLE_UNARY(floor);
CUDA_DOUBLE_UNARY(ceil);
CUDA_DOUBLE_UNARY(trunc);
CUDA_DOUBLE_UNARY(round);
CUDA_DOUBLE_UNARY(rint);
CUDA_DOUBLE_UNARY(nearbyint);
CUDA_DOUBLE_BINARY(pow);
CUDA_DOUBLE_BINARY(fmod);
CUDA_DOUBLE_BINARY(remainder);
CUDA_DOUBLE_BINARY(atan2);
CUDA_DOUBLE_BINARY(hypot);
CUDA_DOUBLE_BINARY(fmin);
CUDA_DOUBLE_BINARY(fmax);
CUDA_DOUBLE_BINARY(fdim);
CUDA_DOUBLE_BINARY(copysign);
CUDA_DOUBLE_BINARY(nextafter);
extern "C" {
double fma(double, double, double) noexcept;
float fmaf(float, float, float) noexcept;
double ldexp(double, int) noexcept;
float ldexpf(float, int) noexcept;
double scalbn(double, int) noexcept;
float scalbnf(float, int) noexcept;
long long llrint(double) noexcept;
long long llrintf(float) noexcept;
double nan(const char *) noexcept;
float nanf(const char *) noexcept;
}
inline float fma(float a, float b, float c) {
    return fmaf(a, b, c);
}
inline float ldexp(float x, int power) {
    return ldexpf(x, power);
}
inline float abs(float x) {
    return fabsf(x);
}
inline double abs(double x) {
    return fabs(x);
}
inline double rsqrt(double x) {
    return 1 / sqrt(x);
}
inline float rsqrtf(float x) {
    return rsqrt((double)x);
}
inline float rsqrt(float x) {
    return rsqrtf(x);
}
inline double normcdf(double x) {
    return erfc(-x * 0.70710678118654752440) / 2;
}
inline float normcdff(float x) {
    return normcdf(x);
}
inline double sinpi(double x) {
    return __builtin_sinl(3.14159265358979323846264L * remainder(x, 2.0));
}
inline double cospi(double x) {
    return __builtin_cosl(3.14159265358979323846264L * remainder(x, 2.0));
}
inline float sinpif(float x) {
    return sinpi(x);
}
inline float cospif(float x) {
    return cospi(x);
}
template <class T>
void sincos(typename cuda_double::Same<T>::Type x, T *s, T *c) {
    *s = sin(x), *c = cos(x);
}
template <class T>
void sincospi(typename cuda_double::Same<T>::Type x, T *s, T *c) {
    *s = sinpi(x), *c = cospi(x);
}
inline void sincosf(float x, float *s, float *c) {
    sincos<float>(x, s, c);
}
inline void sincospif(float x, float *s, float *c) {
    sincospi<float>(x, s, c);
}
template <class T>
bool isnan(T x) {
    return x != x;
}
template <class T>
bool isinf(T x) {
    return __builtin_isinf(x);
}
template <class T>
bool isfinite(T x) {
    return __builtin_isfinite(x);
}
template <class T>
bool signbit(T x) {
    return __builtin_signbit(x);
}

// Intrinsics. The fast ones are as exact here as the slow ones.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt
#define __frsqrt_rn rsqrtf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fdividef __fdiv_rn
inline float __fadd_rn(float a, float b) {
    return a + b;
}
inline float __fsub_rn(float a, float b) {
    return a - b;
}
inline float __fmul_rn(float a, float b) {
    return a * b;
}
inline float __fdiv_rn(float a, float b) {
    return a / b;
}
inline float __frcp_rn(float x) {
    return 1 / x;
}
inline double __dadd_rn(double a, double b) {
    return a + b;
}
inline double __dsub_rn(double a, double b) {
    return a - b;
}
inline double __dmul_rn(double a, double b) {
    return a * b;
}
inline double __ddiv_rn(double a, double b) {
    return a / b;
}
inline float __saturatef(float x) {
    return x > 1 ? 1 : x > 0 ? x : 0;
}
inline float __double2float_rn(double x) {
    return x;
}
inline float __double2float_rz(double x) {
    return fabs((double)(float)x) > fabs(x) ? nextafterf(x, 0) : (float)x;
}
inline float __int2float_rn(int x) {
    return x;
}
inline float __uint2float_rn(unsigned x) {
    return x;
}
inline float __ll2float_rn(long long x) {
    return x;
}
inline double __ll2double_rn(long long x) {
    return x;
}
inline int __double2int_rz(double x) {
    return cuda_double::saturate(x, -__INT_MAX__ - 1, __INT_MAX__);
}
inline long long __double2ll_rz(double x) {
    return cuda_double::saturate(x, -__LONG_MAX__ - 1, __LONG_MAX__);
}
inline int __float2int_rz(float x) {
    return __double2int_rz(x);
}
inline int __float2int_rn(float x) {
    return __double2int_rz(rintf(x));
}
inline unsigned __float2uint_rn(float x) {
    return cuda_double::saturate(rintf(x), 0U, ~0U);
}
inline long long __float2ll_rz(float x) {
    return __double2ll_rz(x);
}
