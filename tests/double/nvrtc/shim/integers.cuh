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
