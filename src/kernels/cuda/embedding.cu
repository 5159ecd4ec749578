/* Embedding and its gradient. A warp takes a row at a time. */

KERNEL_INLINE int warp_lane() {
    return (int)(threadIdx.x % WARP_THREADS);
}

KERNEL_INLINE void embedding_forward(const fused_call &call, void *) {
    for (int64_t row = grid_thread() / WARP_THREADS; row < call.out[0].rows;
         row += grid_threads() / WARP_THREADS) {
        int64_t found = locate(call, row, call.in[0].rows);
        for (int64_t i = warp_lane(); i < call.out[0].width; i += WARP_THREADS)
            row_of(call.out[0], row)[i] = found < 0 ? narrow(0) : row_of(call.in[0], found)[i];
    }
}

/* The workspace starts as zeros. Integer maxima come out the same in any order. */
KERNEL_INLINE void embedding_spans(const fused_call &call, void *workspace) {
    use_span *spans = (use_span *)workspace;
    int64_t uses = call.in[0].rows;
    for (int64_t use = grid_thread(); use < uses; use += grid_threads()) {
        int64_t row = locate(call, use, call.out[0].rows);
        if (row < 0) continue;
        atomicMax(&spans[row].start_from_end, (unsigned long long)(uses - use));
        atomicMax(&spans[row].stop, (unsigned long long)(use + 1));
    }
}

/* Adds, in order, the gradients of the uses of a row, from a column on. */
KERNEL_INLINE void sum_uses(const fused_call &call, use_span span, int64_t row, int64_t column,
                            real (&sums)[EMBEDDING_LANES]) {
    const int64_t *ids = (const int64_t *)call.in[1].data;
    int64_t stop = (int64_t)span.stop;
    for (int64_t start = call.in[0].rows - (int64_t)span.start_from_end; start < stop;
         start += WARP_THREADS) {
        int64_t use = start + warp_lane();
        unsigned hits = __ballot_sync(0xffffffffU, use < stop && ids[use] == call.options.first + row);
        for (; hits; hits &= hits - 1) {
            const element *grad = row_of(call.in[0], start + __ffs((int)hits) - 1);
#pragma unroll
            for (int i = 0; i < EMBEDDING_LANES; i++)
                if (column + i * WARP_THREADS < call.in[0].width)
                    sums[i] += widen(grad[column + i * WARP_THREADS]);
        }
    }
}

KERNEL_INLINE void embedding_backward(const fused_call &call, void *workspace) {
    const fused_tensor &table = call.out[0];
    for (int64_t row = grid_thread() / WARP_THREADS; row < table.rows; row += grid_threads() / WARP_THREADS) {
        for (int64_t start = 0; start < table.width; start += EMBEDDING_LANES * WARP_THREADS) {
            real sums[EMBEDDING_LANES] = {};
            int64_t column = start + warp_lane();
            sum_uses(call, ((const use_span *)workspace)[row], row, column, sums);
#pragma unroll
            for (int i = 0; i < EMBEDDING_LANES; i++)
                if (column + i * WARP_THREADS < table.width)
                    row_of(table, row)[column + i * WARP_THREADS] = narrow(sums[i]);
        }
    }
}
