/* Reductions. Each tile is folded to a vector with an element for each of its results, and those vectors go
 * into a cascade of totals, so no term of a sum passes through more than a logarithm of additions. */
#include "kernels/cpu/evaluator.h"
#include "kernels/scalar_rules.h"
#include "kernels/scalar_table.h"

#include <string.h>

struct cascade {
    struct cpu_kernels *cpu;
    int key; /* of the fold */
    int64_t element_bytes;
    int64_t results; /* the length of each vector */
    int depth;
    int terms[CASCADE_LEVELS]; /* how many each of cpu->totals holds */
};

static void add_to_level(struct cascade *cascade, int level, const char *vector) {
    char *total = cascade->cpu->totals[level].bytes;
    if (level == cascade->depth) cascade->terms[cascade->depth++] = 0;
    if (cascade->terms[level]++ == 0)
        memcpy(total, vector, (size_t)(cascade->results * cascade->element_bytes));
    else
        cascade->cpu->simd->apply(cascade->key, cascade->results, total, total, vector, NULL);
}

static void carry(struct cascade *cascade, int level) {
    add_to_level(cascade, level + 1, cascade->cpu->totals[level].bytes);
    cascade->terms[level] = 0;
}

static void cascade_add(struct cascade *cascade, const char *vector) {
    add_to_level(cascade, 0, vector);
    for (int level = 0; cascade->terms[level] == CASCADE_RADIX; level++)
        carry(cascade, level);
}

/* Gives the grand total, and leaves the cascade empty. */
static const char *cascade_finish(struct cascade *cascade) {
    int top = cascade->depth - 1;
    for (int level = 0; level < top; level++)
        if (cascade->terms[level] > 0) carry(cascade, level);
    cascade->depth = 0;
    return cascade->cpu->totals[top].bytes;
}

/* Folds the second half of the rows onto the first, until one is left. */
static const char *fold_rows(const struct cascade *cascade, const char *tile, int64_t rows) {
    char *halved = cascade->cpu->term.bytes;
    int64_t row_bytes = cascade->results * cascade->element_bytes;
    while (rows > 1) {
        int64_t pairs = rows / 2;
        rows -= pairs;
        cascade->cpu->simd->apply(cascade->key, pairs * cascade->results, halved, tile,
                                  tile + rows * row_bytes, NULL);
        if (rows > pairs && tile != halved)
            memcpy(halved + pairs * row_bytes, tile + pairs * row_bytes, (size_t)row_bytes);
        tile = halved;
    }
    return tile;
}

static void add_tile(struct cascade *cascade, const char *tile, struct tile_split split) {
    cascade->results = split.outer * split.inner;
    if (split.inner > 1 || split.length == 1) {
        cascade_add(cascade, fold_rows(cascade, tile, split.length));
        return;
    }
    cascade->cpu->simd->fold(cascade->key, split.outer, split.length, cascade->cpu->term.bytes, tile);
    cascade_add(cascade, cascade->cpu->term.bytes);
}

static void store_totals(const struct evaluator *evaluator, const char *totals) {
    const struct tiling *tiling = evaluator->tiling;
    int64_t rows = has_bit(tiling->iteration.folded, tiling->row_dim) ? 1 : tiling->rows;
    int64_t columns = has_bit(tiling->iteration.folded, tiling->column_dim) ? 1 : tiling->columns;
    block_move(evaluator->cpu->simd, evaluator_output(evaluator, 0)->bytes, rows, columns,
               evaluator_target(evaluator, 0), block_dense(totals, columns));
}

/* With no terms, each result is a copy of one element. */
static mten_status reduce_nothing(struct kernels *kernels, const struct reduce_call *call, mten_dtype dtype,
                                  struct error *error) {
    uint64_t element = 0;
    element_store(dtype, &element, scalar_empty_fold(call->reduce, dtype));
    struct box_copy box = {call->over.shape, call->over.outputs[0], {.data = &element}};
    for (int dim = 0; dim < box.shape.ndim; dim++)
        if (has_bit(call->dims, dim)) box.shape.length[dim] = 1;
    return cpu_copy(kernels, STREAM_COMPUTE, mten_dtype_bytes(dtype), &box, 1, error);
}

mten_status cpu_reduce(struct kernels *kernels, const struct reduce_call *call, void *workspace,
                       struct error *error) {
    (void)workspace;
    mten_dtype dtype = call->over.map->instructions[call->over.map->outputs[0]].dtype;
    if (shape_elements(&call->over.shape) == 0) return reduce_nothing(kernels, call, dtype, error);
    kernels->counters->kernels++;
    struct tiling tiling;
    iteration_of_reduce(&tiling.iteration, call);
    tiling_begin(&tiling, TILE_ELEMENTS);
    struct evaluator evaluator;
    evaluator_begin(&evaluator, cpu_kernels_of(kernels), &call->over, &tiling);
    struct cascade cascade = {.cpu = evaluator.cpu,
                              .key = SCALAR_KEY(scalar_fold_op(call->reduce, dtype), dtype),
                              .element_bytes = mten_dtype_bytes(dtype)};
    do {
        do {
            evaluator_run(&evaluator);
            add_tile(&cascade, evaluator_output(&evaluator, 0)->value, tiling_split(&tiling));
        } while (tiling_next(&tiling, tiling.iteration.folded));
        store_totals(&evaluator, cascade_finish(&cascade));
    } while (tiling_next(&tiling, ~tiling.iteration.folded));
    return MTEN_OK;
}
