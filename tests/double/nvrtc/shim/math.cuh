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
