/* Attention. The flag of a trial says whether it is causal. */
#include "layers_ops/trial.h"

#include <math.h>

static mten_tensor *layer(const struct trial *trial, mten_tensor *const *in) {
    return mten_attention(in[0], in[1], in[2], trial->flag);
}

static mten_tensor *plain(const struct trial *trial, mten_tensor *const *in) {
    const int64_t *q = trial->shapes[0].length, *v = trial->shapes[2].length;
    mten_tensor *queries = mten_reshape(in[0], MTEN_SHAPE(q[0], v[1], q[1] / v[1], q[2], q[3]));
    mten_tensor *keys = mten_reshape(in[1], MTEN_SHAPE(v[0], v[1], 1, v[2], q[3]));
    mten_tensor *values = mten_reshape(in[2], MTEN_SHAPE(v[0], v[1], 1, v[2], v[3]));
    mten_tensor *scores =
        mten_div_scalar(mten_matmul(queries, mten_transpose(keys, 3, 4)), mten_float(sqrt((double)q[3])));
    if (trial->flag) {
        mten_tensor *ahead =
            mten_sub(counting(in[0], v[2]), mten_reshape(counting(in[0], q[2]), MTEN_SHAPE(q[2], 1)));
        mten_tensor *seen = mten_cast(mten_le_scalar(ahead, mten_int(v[2] - q[2])), MTEN_F64);
        scores = mten_add(scores, mten_log(seen));
    }
    return mten_reshape(mten_matmul(mten_softmax(scores, -1), values), MTEN_SHAPE(q[0], q[1], q[2], v[3]));
}

struct lengths {
    int64_t batch, key_heads, group, queries, keys, width, value_width;
};

static struct trial trial_of(struct lengths n, bool causal, mten_dtype dtype) {
    return (struct trial){layer,
                          plain,
                          3,
                          {MTEN_SHAPE(n.batch, n.key_heads * n.group, n.queries, n.width),
                           MTEN_SHAPE(n.batch, n.key_heads, n.keys, n.width),
                           MTEN_SHAPE(n.batch, n.key_heads, n.keys, n.value_width)},
                          .flag = causal,
                          .dtype = dtype};
}

static void run_placed(struct trial trial, const char *queries, const char *keys) {
    memcpy(trial.placements, (const char *[]){queries, keys, keys}, sizeof trial.placements);
    trial_run(&trial);
}

static void it_matches_its_formula_in_any_layouts(void **state) {
    (void)state;
    static const struct lengths most = {3, 3, 3, 5, 6, 4, 4};
    uint64_t seed = 1;
    for (int i = 0; i < trial_count(); i++) {
        struct lengths n = most;
        int64_t *lengths[] = {&n.batch, &n.key_heads, &n.group,      &n.queries,
                              &n.keys,  &n.width,     &n.value_width};
        for (size_t j = 0; j < sizeof lengths / sizeof *lengths; j++)
            *lengths[j] = random_between(&seed, 1, (int)*lengths[j]);
        if (i % 8 == 5) *(int64_t *[]){&n.batch, &n.queries, &n.keys}[i / 8 % 3] = 0;
        struct trial trial = trial_of(n, n.keys >= n.queries && i % 4 != 0, trial_dtype(i));
        trial.seed = (uint64_t)i;
        trial_run(&trial);
    }
}

static void long_sequences_and_wide_heads_span_tiles(void **state) {
    (void)state;
    struct lengths long_keys = {1, 1, 2, 70, on_cuda ? 135 : 600, 5, 3};
    for (int i = 0; i < 4; i++)
        run_placed(trial_of(long_keys, i != 1, on_cuda && i == 3 ? MTEN_F32 : trial_dtype(i)), "S(1)", "R");
    run_placed(trial_of((struct lengths){1, 1, 1, 3, 18, 130, 150}, true, MTEN_F32), "S(1)", "S(1)");
}

static void heads_that_line_up_move_nothing(void **state) {
    (void)state;
    const char *const placements[][2] = {{"S(0)", "S(0)"}, {"S(0)", "R"}, {"S(1)", "S(1)"}, {"S(1)", "R"}};
    mten_context_set_strict(context, true);
    for (int i = 0; i < 4; i++) {
        mten_tensor *q = normal(MTEN_F32, MTEN_SHAPE(2, 24, 3, 2), placements[i][0]);
        mten_tensor *k = normal(MTEN_F32, MTEN_SHAPE(2, 12, 3, 2), placements[i][1]);
        expect_placements(mten_attention(q, k, k, true), placements[i][0]);
    }
    mten_context_set_strict(context, false);
    run_placed(trial_of((struct lengths){1, 5, 3, 2, 2, 2, 2}, true, MTEN_F32), "S(1)", "S(1)");
}

static mten_tensor *by_head(mten_tensor *x) {
    return mten_permute(x, MTEN_DIMS(0, 2, 1, 3));
}

static void permuted_views_are_read_and_written_where_they_lie(void **state) {
    (void)state;
    mten_tensor *packed = normal(MTEN_F32, MTEN_SHAPE(2, 5, 12, 9), "S(2)"), *views[3], *dense[3];
    for (int64_t i = 0; i < 3; i++) {
        views[i] = by_head(mten_slice(packed, 3, 3 * i, 3 * i + 3, 1));
        struct array array = array_counting(mten_tensor_shape(views[i]), 0);
        double *data = doubles_of(views[i]);
        memcpy(array.at, data, (size_t)elements_of(array.shape) * sizeof *data);
        free(data);
        dense[i] = tensor_of(line, MTEN_F32, placed("S(1)"), &array);
    }
    take_received();
    mten_tensor *y =
        mten_reshape(by_head(mten_attention(views[0], views[1], views[2], true)), MTEN_SHAPE(2, 5, 36));
    assert_int_equal(mten_counter(context, "kernels"), 1);
    expect_same_bits(y, by_head(mten_attention(dense[0], dense[1], dense[2], true)));
}

static void decoding_from_a_growable_cache_gives_the_rows_of_the_whole(void **state) {
    (void)state;
    mten_tensor *q = normal(MTEN_F32, MTEN_SHAPE(2, 4, 5, 3), "S(1)"),
                *kv = normal(MTEN_F32, MTEN_SHAPE(2, 2, 5, 3), "S(1)");
    mten_tensor *whole = mten_attention(q, kv, kv, true),
                *cache = mten_growable(mten_slice(kv, 2, 0, 0, 1), 2, NULL);
    for (int64_t t = 0; t < 5; t++) {
        expect_ok(mten_push(cache, mten_slice(kv, 2, t, t + 1, 1)));
        struct array want = {MTEN_SHAPE(2, 4, 1, 3), {0}};
        double *row = doubles_of(mten_slice(whole, 2, t, t + 1, 1));
        memcpy(want.at, row, 24 * sizeof *row);
        free(row);
        expect_close(mten_attention(mten_slice(q, 2, t, t + 1, 1), cache, cache, true), MTEN_F32, &want,
                     1e-5);
    }
}

static void the_same_call_gives_the_same_bits(void **state) {
    (void)state;
    mten_tensor *x = normal(MTEN_F32, MTEN_SHAPE(1, 2, 70, 2), "S(1)"), *grads[2];
    for (int i = 0; i < 2; i++) {
        mten_tensor *leaf = leaf_of(mten_detach(x));
        backward_from_sum(mten_attention(leaf, leaf, leaf, true));
        grads[i] = mten_grad(leaf);
    }
    expect_same_bits(grads[0], grads[1]);
}

static void the_scores_are_never_all_stored(void **state) {
    (void)state;
    int64_t length = on_cuda ? 256 : 2048;
    mten_tensor *x = leaf_of(normal(MTEN_F32, MTEN_SHAPE(1, 1, length, 2), "S(1)"));
    take_received();
    int64_t before = mten_counter(context, "device_bytes");
    backward_from_sum(mten_attention(x, x, x, true));
    assert_in_range(mten_counter(context, "device_bytes_peak") - before, 0, length * length);
}

static void bad_operands_are_refused(void **state) {
    (void)state;
    mten_tensor *x = normal(MTEN_F32, MTEN_SHAPE(1, 3, 2, 4), "R"), *two_heads = mten_slice(x, 1, 0, 2, 1);
    mten_tensor *one_key = mten_slice(x, 2, 0, 1, 1);
    expect_refusal(!mten_attention(x, VECTOR(1), x, false), "k must be [batch, heads, positions, width]");
    expect_refusal(!mten_attention(x, x, mten_slice(x, 3, 0, 0, 1), false), "a width above 0, not [1,3,2,0]");
    expect_refusal(!mten_attention(x, mten_slice(x, 3, 0, 1, 1), x, false),
                   "the keys must have the shape [1,3,2,4]");
    expect_refusal(!mten_attention(x, x, one_key, false), "the values must have the shape [1,3,2,4]");
    expect_refusal(!mten_attention(x, two_heads, two_heads, false), "2 heads of keys do not divide 3");
    expect_refusal(!mten_attention(x, one_key, one_key, true), "each of the 2 queries, not 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(the_scores_are_never_all_stored),
        SCOPED_TEST(it_matches_its_formula_in_any_layouts),
        SCOPED_TEST(long_sequences_and_wide_heads_span_tiles),
        SCOPED_TEST(heads_that_line_up_move_nothing),
        SCOPED_TEST(permuted_views_are_read_and_written_where_they_lie),
        SCOPED_TEST(decoding_from_a_growable_cache_gives_the_rows_of_the_whole),
        SCOPED_TEST(the_same_call_gives_the_same_bits),
        SCOPED_TEST(bad_operands_are_refused),
    };
    return cmocka_run_group_tests(tests, harness_start, harness_stop);
}
