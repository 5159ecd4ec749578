/* The calls of the layers' own kernels. This file compiles both as C11 and, as embedded text, as CUDA C++. */
#ifndef KERNELS_FUSED_H
#define KERNELS_FUSED_H

#ifdef __cplusplus
#define FUSED_FUNCTION __device__ __forceinline__
#else
#include <stdbool.h>
#include <stdint.h>
#define FUSED_FUNCTION static inline
#endif

/* Inputs -> outputs. Indices are i64, and what is given "by row" has the compute type. The same call gives
 * the same bits. */
enum fused_kind {
    FUSED_NORM,          /* x, weight, and if centered bias -> y */
    FUSED_NORM_BACKWARD, /* x, weight, y's gradient -> x's gradient, and by row the mean and 1 / deviation */
    FUSED_EMBEDDING,     /* table, ids -> rows, with zeros for those that the table's box lacks */
    FUSED_EMBEDDING_BACKWARD, /* the rows' gradient, ids -> the table's */
    FUSED_LOGIT_SUMS, /* logits, targets -> by row the top, the sum of exp(x - top), and the target's x or 0
                       */
    FUSED_ATTENTION,  /* q, k, v -> y */
    FUSED_ATTENTION_BACKWARD, /* q, k, v, y, y's gradient -> the gradients of q, k and v */
    FUSED_KIND_COUNT
};

enum { FUSED_MAX_INPUTS = 5, FUSED_MAX_OUTPUTS = 3, FUSED_IGNORED_TARGET = -100 };

/* Rows of `width` neighbouring elements, which do not overlap. Only attention has a batch, heads and gaps
 * between rows; for the others a tensor is dense, and all its dims but the last are `rows`. */
struct fused_tensor {
    void *data;
    int64_t batch, heads, rows, width;
    int64_t batch_stride, head_stride, row_stride;
};

/* An index that was out of range. A kernel fills it only if `found` is 0. */
struct fused_fault {
    int32_t found, kind;
    int64_t index, limit;
};

struct fused_options {
    int32_t kind;         /* an enum fused_kind */
    int32_t dtype;        /* of the float tensors */
    bool centered;        /* a norm subtracts the mean */
    bool causal;          /* query t sees the keys up to t + keys - queries */
    bool checks;          /* indices outside 0 to limit - 1 are reported */
    int64_t first, limit; /* the box starts at the index `first`, of `limit` in all */
    int64_t group;        /* query head h uses key head (first + h) / group */
};

struct fused_call {
    struct fused_options options;
    double eps;
    struct fused_tensor in[FUSED_MAX_INPUTS], out[FUSED_MAX_OUTPUTS];
    struct fused_fault *fault; /* if it checks */
};

FUSED_FUNCTION bool fused_is_attention(const struct fused_options *options) {
    return options->kind >= FUSED_ATTENTION;
}

/* In elements. */
FUSED_FUNCTION int64_t fused_offset(const struct fused_tensor *tensor, int64_t item, int64_t head,
                                    int64_t row) {
    return item * tensor->batch_stride + head * tensor->head_stride + row * tensor->row_stride;
}

FUSED_FUNCTION bool fused_is_fault(const struct fused_options *options, int64_t index) {
    bool ignored = options->kind == FUSED_LOGIT_SUMS && index == FUSED_IGNORED_TARGET;
    return options->checks && !ignored && (index < 0 || index >= options->limit);
}

/* The place of a global index in a box of `count`, or -1. */
FUSED_FUNCTION int64_t fused_local_index(const struct fused_options *options, int64_t index, int64_t count) {
    return index >= options->first && index - options->first < count ? index - options->first : -1;
}

/* How many keys, from the first on, a query sees. */
FUSED_FUNCTION int64_t fused_visible_keys(const struct fused_call *call, int64_t query) {
    int64_t later_queries = call->in[0].rows - 1 - query;
    return call->in[1].rows - (call->options.causal && later_queries > 0 ? later_queries : 0);
}

FUSED_FUNCTION int64_t fused_key_head(const struct fused_call *call, int64_t head) {
    return (call->options.first + head) / call->options.group;
}

/* The query heads of the box that use a key head are those from its number here up to that of the next. */
FUSED_FUNCTION int64_t fused_first_head(const struct fused_call *call, int64_t key_head) {
    int64_t head = key_head * call->options.group - call->options.first;
    return head < 0 ? 0 : head < call->in[0].heads ? head : call->in[0].heads;
}

#endif
