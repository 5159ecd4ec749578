// The kernels of kernels.c. Each takes the same arguments, and has its fault when `planted` is 1.
#include "inner/width.cuh"

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(WIDTH) name(int *data, int planted)

KERNEL(fill) {
    data[threadIdx.x + planted] = threadIdx.x;
}
KERNEL(bump_even) {
    data[2 * threadIdx.x] += 1;
}
KERNEL(bump_odd) {
    data[2 * threadIdx.x + 1 - planted] += 1;
}
KERNEL(vectors) {
    reinterpret_cast<uint4 *>(data + 2 * planted)[threadIdx.x % 4] = make_uint4(1, 2, 3, 4);
}
KERNEL(divide) {
    data[threadIdx.x] = threadIdx.x / (1 - planted);
}

KERNEL(rotate) {
    __shared__ int tile[WIDTH];
    tile[threadIdx.x] = threadIdx.x;
    if (!planted) __syncthreads();
    data[threadIdx.x] = tile[(threadIdx.x + WIDTH - 1) % WIDTH] + 1;
}

KERNEL(stale_shared) {
    static __shared__ int flag;
    if (threadIdx.x == 0 && (!planted || atomicAdd(&data[WIDTH], 1) == 0)) flag = data[1];
    __syncthreads();
    if (flag) data[0] = -1;
}

KERNEL(shared_index) {
    __shared__ int tile[WIDTH];
    tile[threadIdx.x + planted] = 1;
    __syncthreads();
    data[threadIdx.x] = tile[0];
}

KERNEL(dynamic_shared) {
    extern __shared__ int room[];
    room[threadIdx.x + planted] = threadIdx.x;
    __syncthreads();
    data[threadIdx.x] = room[threadIdx.x];
}

KERNEL(two_barriers) {
    if (planted && threadIdx.x % 2) {
        __syncthreads();
        data[threadIdx.x] = 1;
    } else {
        __syncthreads();
    }
}

KERNEL(half_a_shuffle) {
    if (threadIdx.x % 32 < 16) data[threadIdx.x] = __shfl_xor_sync(planted ? ~0U : 0xffffU, 1, 1);
    __syncthreads();
}

KERNEL(wrong_mask) {
    __syncwarp(planted ? 1U : ~0U);
}

// A shuffle from a lane that has exited gives an undefined value.
KERNEL(shuffle_from_exited) {
    if (threadIdx.x >= 20) return;
    const int above = __shfl_down_sync(~0U, 1, 1);
    data[threadIdx.x] = planted || threadIdx.x < 19 ? above : 1;
}

KERNEL(blocks_in_order) {
    if (threadIdx.x == 0) data[1 + (planted ? atomicAdd(data, 1) : blockIdx.x)] = blockIdx.x;
}

template <class T>
__device__ T block_sum(T value) {
    __shared__ T sums[WIDTH / 32];
    for (int step = 16; step > 0; step /= 2)
        value += __shfl_down_sync(~0U, value, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    return sums[0] + sums[1];
}

struct Terms {
    char tag;
    double scale;
    float values[900];
};

extern "C" __global__ void sum_terms(char offset, const __grid_constant__ Terms terms,
                                     double *__restrict__ total) {
    double sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 900; i += gridDim.x * blockDim.x)
        sum += terms.scale * sqrt(terms.values[i]) + offset;
    sum = block_sum(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

KERNEL(intrinsics) {
    const int lane = threadIdx.x % 32;
    const unsigned odd = __ballot_sync(~0U, lane % 2);
    const int up = __shfl_up_sync(~0U, lane, 2, 8), picked = __shfl_sync(~0U, lane, 3, 8);
    const bool good = odd == 0xaaaaaaaaU && __popc(odd) == 16 && up == (lane % 8 < 2 ? lane : lane - 2) &&
                      picked == lane / 8 * 8 + 3 && __umulhi(1U << 31, 6 + planted) == 3 &&
                      __float_as_uint(rsqrtf(4.0F + planted)) == 0x3f000000 && __CUDA_ARCH__ == 900;
    data[threadIdx.x] = __syncthreads_count(good);
}
