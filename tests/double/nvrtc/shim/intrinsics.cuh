// Intrinsics. The fast ones are as exact here as the slow ones.

namespace cuda_double {

template <class T>
T saturate(double value, T low, T high) {
    return value != value ? 0 : value <= (double)low ? low : value >= (double)high ? high : (T)value;
}

} // namespace cuda_double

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
