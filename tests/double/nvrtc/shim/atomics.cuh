// Atomics and cache hints.

namespace cuda_double {

// Threads change only where they wait, so a plain update is atomic.
template <class T>
T exchange(T *target, T value) {
    const T old = *target;
    *target = value;
    return old;
}

} // namespace cuda_double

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
