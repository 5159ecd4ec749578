/* What the layers' kernels share. The generator defines `element`, its compute type `real`, widen and narrow.
 */

KERNEL_INLINE element *row_of(const fused_tensor &tensor, int64_t row) {
    return (element *)tensor.data + row * tensor.row_stride;
}

KERNEL_INLINE real minus_infinity() {
    return scalar_f32_of_bits(0xff800000U);
}

/* exp(x - top); while the top is -inf, that is 0. A NaN is never the top, and reaches a sum through this. */
KERNEL_INLINE real softmax_weight(real x, real top) {
    return exp(x - (top == minus_infinity() ? 0 : top));
}

/* The place of a row's index in a box of `count`, or -1. Of several faults, any one is kept. */
KERNEL_INLINE int64_t locate(const fused_call &call, int64_t row, int64_t count) {
    int64_t index = ((const int64_t *)call.in[1].data)[row];
    if (fused_is_fault(&call.options, index) && atomicExch(&call.fault->found, 1) == 0) {
        call.fault->kind = call.options.kind;
        call.fault->index = index;
        call.fault->limit = call.options.limit;
    }
    return fused_local_index(&call.options, index, count);
}
