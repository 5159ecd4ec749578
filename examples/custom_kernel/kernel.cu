/* RMS normalisation of dense rows, a warp to each. It includes nothing, so nvcc and NVRTC both take it. */

/* Gives every lane the sum over the warp. */
__device__ static float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_xor_sync(0xffffffffU, value, distance);
    return value;
}

/* blockDim.x is 32. Neighbouring lanes take neighbouring columns, so their accesses coalesce. */
extern "C" __global__ void rms_norm_kernel(float *__restrict__ y, const float *__restrict__ x,
                                           const float *__restrict__ weight, long long rows,
                                           long long columns, float epsilon) {
    long long warps = (long long)gridDim.x * blockDim.y;
    for (long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += warps) {
        long long first = row * columns;
        float squares = 0;
        for (long long j = threadIdx.x; j < columns; j += blockDim.x)
            squares += x[first + j] * x[first + j];
        float scale = rsqrtf(warp_sum(squares) / (float)columns + epsilon);
        for (long long j = threadIdx.x; j < columns; j += blockDim.x)
            y[first + j] = x[first + j] * scale * weight[j];
    }
}
