/* The layers' kernels in which a block takes a row at a time: the norms, and the sums of cross-entropy.
 */

/* Gives every thread the sum or the largest of the block's values. The order depends only on the block's
 * size. */
template <bool largest>
KERNEL_INLINE real fold_block(real value) {
    __shared__ real of_warp[BLOCK_THREADS / WARP_THREADS];
#pragma unroll
    for (int bit = 1; bit < WARP_THREADS; bit *= 2) {
        real other = __shfl_xor_sync(0xffffffffU, value, bit);
        value = largest ? fmax(value, other) : value + other;
    }
    if (blockDim.x == WARP_THREADS) return value;
    if (threadIdx.x % WARP_THREADS == 0) of_warp[threadIdx.x / WARP_THREADS] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP_THREADS; warp++)
        value = largest ? fmax(value, of_warp[warp]) : value + of_warp[warp];
    __syncthreads();
    return value;
}

template <class Term>
KERNEL_INLINE real row_mean(int64_t width, Term term) {
    real sum = 0;
    for (int64_t i = threadIdx.x; i < width; i += blockDim.x)
        sum += term(i);
    return fold_block<false>(sum) / (real)width;
}

struct normal_row {
    const element *x;
    real mean, scale;
    KERNEL_INLINE real operator[](int64_t i) const {
        return (widen(x[i]) - mean) * scale;
    }
};

KERNEL_INLINE normal_row normalize(const fused_call &call, int64_t index) {
    int64_t width = call.in[0].width;
    normal_row row = {row_of(call.in[0], index), 0, 1};
    if (call.options.centered) row.mean = row_mean(width, [=](int64_t i) { return row[i]; });
    row.scale = 1 / sqrt(row_mean(width, [=](int64_t i) { return row[i] * row[i]; }) + (real)call.eps);
    return row;
}

KERNEL_INLINE void norm_forward(const fused_call &call, void *) {
    const element *weight = row_of(call.in[1], 0), *bias = row_of(call.in[2], 0);
    for (int64_t row = blockIdx.x; row < call.in[0].rows; row += gridDim.x) {
        normal_row normal = normalize(call, row);
        for (int64_t i = threadIdx.x; i < call.in[0].width; i += blockDim.x) {
            real y = normal[i] * widen(weight[i]);
            row_of(call.out[0], row)[i] = narrow(call.options.centered ? y + widen(bias[i]) : y);
        }
    }
}

/* With g = gradient * weight, the result is (g - mean(g) - normal * mean(g * normal)) * scale. */
KERNEL_INLINE void norm_backward(const fused_call &call, void *) {
    int64_t width = call.in[0].width;
    for (int64_t row = blockIdx.x; row < call.in[0].rows; row += gridDim.x) {
        const element *weight = row_of(call.in[1], 0), *grad = row_of(call.in[2], row);
        auto g = [=](int64_t i) { return widen(grad[i]) * widen(weight[i]); };
        normal_row normal = normalize(call, row);
        real mean = call.options.centered ? row_mean(width, g) : 0;
        real along = row_mean(width, [=](int64_t i) { return g(i) * normal[i]; });
        for (int64_t i = threadIdx.x; i < width; i += blockDim.x)
            row_of(call.out[0], row)[i] = narrow((g(i) - mean - normal[i] * along) * normal.scale);
        if (threadIdx.x > 0) continue;
        ((real *)call.out[1].data)[row] = normal.mean;
        ((real *)call.out[2].data)[row] = normal.scale;
    }
}

KERNEL_INLINE void logit_sums(const fused_call &call, void *) {
    int64_t width = call.in[0].width;
    for (int64_t row = blockIdx.x; row < call.in[0].rows; row += gridDim.x) {
        const element *logits = row_of(call.in[0], row);
        real top = minus_infinity(), total = 0;
        for (int64_t i = threadIdx.x; i < width; i += blockDim.x) {
            real x = widen(logits[i]);
            if (x > top) {
                total *= softmax_weight(top, x);
                top = x;
            }
            total += softmax_weight(x, top);
        }
        real common = fold_block<true>(top);
        total = fold_block<false>(total * softmax_weight(top, common));
        if (threadIdx.x > 0) continue;
        int64_t target = locate(call, row, width);
        ((real *)call.out[0].data)[row] = common;
        ((real *)call.out[1].data)[row] = total;
        ((real *)call.out[2].data)[row] = target < 0 ? 0 : widen(logits[target]);
    }
}
