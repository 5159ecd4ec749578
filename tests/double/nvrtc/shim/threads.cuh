// Thread indices, barriers and warp operations.

extern const uint3 threadIdx asm("cuda_double_thread"), blockIdx asm("cuda_double_block");
extern const dim3 blockDim asm("cuda_double_block_dim"), gridDim asm("cuda_double_grid_dim");
constexpr int warpSize = 32;

extern "C" {
int cuda_double_barrier(int vote, int line);
unsigned long cuda_double_shuffle(unsigned mask, unsigned long value, unsigned source);
unsigned cuda_double_ballot(unsigned mask, int vote);
unsigned cuda_double_lane() __attribute__((const));
[[noreturn]] void __trap() asm("cuda_double_trap");
}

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

} // namespace cuda_double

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
