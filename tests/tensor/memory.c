/* Tensors and the user's memory: copies in and out, wrapping, and views. */
#include "tensor/suites.h"

static void every_dtype_goes_in_and_out(void **state) {
    (void)state;
    static const char *const names[] = {"f64", "f32", "bf16", "f16", "i64", "i32", "i16", "i8", "u8", "bool"};
    static const struct array bits = {{2, {2, 5}}, {1, 0, 0, 1, 1, 0, 1, 0, 0, 1}};
    for (int i = 0; i < COUNT_OF(names); i++) {
        mten_dtype dtype = mten_dtype_parse(names[i]);
        assert_string_equal(mten_dtype_name(dtype), names[i]);
        expect_array(tensor_of(line, dtype, placed("S(1)"), &bits), dtype, &bits);
    }
}

static void expect_round_trip(mten_shape shape, const char *placements) {
    int64_t count = elements_of(shape), bytes = count * (int64_t)sizeof(int64_t);
    int64_t *given = malloc((size_t)bytes), *read = malloc((size_t)bytes);
    require(given && read);
    for (int64_t i = 0; i < count; i++)
        given[i] = i;
    mten_tensor *x = mten_from_whole(line, MTEN_I64, shape, placed(placements), given);
    expect_ok(mten_tensor_read(x, read, bytes));
    assert_int_equal(memcmp(given, read, (size_t)bytes), 0);
    mten_tensor_release(x);
    free(given);
    free(read);
}

/* A box is copied 4 MiB at a time: in whole rows, or in parts of a row that is longer. */
static void a_whole_value_may_exceed_one_chunk(void **state) {
    (void)state;
    expect_round_trip(MTEN_SHAPE(2, 700, 800), "R");
    expect_round_trip(MTEN_SHAPE(2, 600001), "S(0)");
    expect_round_trip(MTEN_SHAPE(1801, 3, 401), "S(2)");
}

static void a_whole_value_is_copied_with_no_traffic(void **state) {
    (void)state;
    static const char *const layouts[] = {"R", "S(0)", "P(sum)", "P(avg)", "P(max)", "P(min)", "P(prod)"};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        float data[] = {-1, 0, 2};
        take_received();
        mten_tensor *x = mten_from_whole(host_line(), MTEN_F32, MTEN_SHAPE(3), placed(layouts[i]), data);
        assert_int_equal(take_received(), 0);
        data[0] = data[1] = data[2] = 9;
        EXPECT_ELEMENTS(x, -1, 0, 2);
    }
}

static void local_parts_make_one_tensor(void **state) {
    (void)state;
    mten_shape shape = MTEN_SHAPE(5, 2); /* on four ranks the last part is empty */
    mten_box box = own_box(line, shape, "S(0)");
    float part[10];
    for (int i = 0; i < COUNT_OF(part); i++)
        part[i] = (float)(2 * box.start[0] + i);
    const float *data = box.shape.length[0] ? part : NULL;
    expect_counting(mten_from_local(line, MTEN_F32, shape, placed("S(0)"), data, box.shape), 0, 1);

    float term = (float)rank + 1, read = 0;
    mten_tensor *sum = mten_from_local(line, MTEN_F32, MTEN_SHAPE_0D, placed("P(sum)"), &term, MTEN_SHAPE_0D);
    expect_ok(mten_tensor_read_local(sum, &read, sizeof read));
    assert_float_equal(read, term, 0);
    EXPECT_ELEMENTS(sum, ranks * (ranks + 1) / 2.0);

    mten_shape local = rank == 0 ? MTEN_SHAPE(1) : MTEN_SHAPE(-7, 7);
    EXPECT_ELEMENTS(mten_from_local(mten_mesh_parse(context, "1"), MTEN_F32, MTEN_SHAPE(1), placed("R"),
                                    rank == 0 ? &term : NULL, local),
                    1);
}

static void one_ranks_mistake_fails_all_and_harms_none(void **state) {
    (void)state;
    float data[4] = {1, 1, 1, 1};
    bool culprit = rank == ranks - 1;
    mten_shape shape = MTEN_SHAPE(2L * ranks), right = MTEN_SHAPE(2), given = MTEN_SHAPE(culprit ? 3 : 2);
    mten_placements cut = placed("S(0)");
    char cause[64];
    snprintf(cause, sizeof cause, "the local shape is [3], but rank %d's box", ranks - 1);
    expect_refusal(!mten_from_local(line, MTEN_F32, shape, cut, data, given), cause);
    expect_refusal(!mten_wrap(host_line(), MTEN_F32, shape, cut, data, given, NULL), cause);
    expect_refusal(!mten_from_local(line, MTEN_F32, shape, cut, culprit ? NULL : data, right),
                   "data is NULL");
    expect_refusal(!mten_from_whole(line, MTEN_F32, right, cut, rank == 0 ? NULL : data), "data is NULL");
    expect_refusal(!mten_wrap(host_line(), MTEN_F32, shape, cut, (char *)data + culprit, right, NULL),
                   "not aligned for f32");
    expect_refusal(!mten_wrap(host_line(), MTEN_F32, shape, cut, data, right, (int64_t[]){!culprit}),
                   "overlap");
    expect_counting(mten_from_local(line, MTEN_F32, shape, cut, data, right), 1, 0);
}

static void a_read_checks_its_room(void **state) {
    (void)state;
    mten_tensor *x = counting(line, MTEN_SHAPE(2L * ranks), "S(0)", 5);
    float data[32] = {0};
    expect_ok(mten_tensor_read(x, rank == 0 ? data : NULL, rank == 0 ? sizeof data : 0));
    assert_true(data[1] == (rank == 0 ? 6 : 0));
    mten_status status = mten_tensor_read(x, data, rank == 0 ? 7 : sizeof data);
    if (rank == 0) expect_refusal(status, "there is room for 7");
    assert_int_equal(status == MTEN_OK, rank != 0);
    expect_refusal(mten_tensor_read_local(x, data, 7), "takes 8 bytes");
    expect_counting(x, 5, 1);
}

/* Each rank's two elements of 0, 1, 2, ... */
static mten_tensor *wrap_pair(float *pair) {
    pair[0] = (float)(2 * rank);
    pair[1] = pair[0] + 1;
    return mten_wrap(host_line(), MTEN_F32, MTEN_SHAPE(2L * ranks), placed("S(0)"), pair, MTEN_SHAPE(2),
                     NULL);
}

static void wrapped_memory_is_read_and_written_where_it_is(void **state) {
    (void)state;
    float pair[2];
    mten_tensor *x = wrap_pair(pair);
    assert_ptr_equal(address_of(x), pair);
    pair[0] += 10;
    pair[1] += 10;
    expect_counting(x, 10, 1);
    expect_ok(mten_mul_scalar_(x, mten_int(2)));
    assert_float_equal(pair[1], (float)(22 + 4 * rank), 0);
    expect_ok(mten_sub_(x, counting(host_line(), MTEN_SHAPE(2L * ranks), "P(sum)", 20)));
    assert_float_equal(pair[1], (float)(1 + 2 * rank), 0);
    expect_ok(mten_assign_(x, 0, 0, 1, counting(host_line(), MTEN_SHAPE(1), "R", 77)));
    assert_true(pair[0] == (rank == 0 ? 77 : (float)(2 * rank)));
    expect_ok(mten_fill_(x, mten_int(3)));
    mten_tensor_release(x);
    assert_true(pair[0] == 3 && pair[1] == 3);
}

static void wrapped_memory_may_have_strides(void **state) {
    (void)state;
    float data[] = {0, 2, -1, 1, 3, -1}; /* [[0, 1], [2, 3]] by columns, with a gap after each */
    mten_shape shape = MTEN_SHAPE(2, 2);
    mten_tensor *x = mten_wrap(host_line(), MTEN_F32, shape, placed("R"), data, shape, (int64_t[]){1, 3});
    expect_counting(x, 0, 1);
    expect_ok(mten_sub_(x, mten_transpose(x, 0, 1)));
    assert_memory_equal(data, ((float[]){0, 1, -1, -1, 0, -1}), sizeof data);
    const int64_t bad[][2] = {{1, 1}, {-1, 2}, {INT64_MAX, 1}};
    for (int i = 0; i < COUNT_OF(bad); i++)
        expect_refusal(!mten_wrap(host_line(), MTEN_F32, shape, placed("R"), data, shape, bad[i]),
                       "the stride");
}

static void no_result_shares_wrapped_memory(void **state) {
    (void)state;
    float pair[2];
    mten_tensor *x = wrap_pair(pair);
    mten_request *request = mten_redistribute_begin(x, host_line(), placed("R"));
    mten_tensor *results[] = {
        mten_redistribute(x, host_line(), placed("S(0)")),
        mten_reshape(x, MTEN_SHAPE(-1, 2)),
        mten_slice(x, 0, 0, INT64_MAX, 1),
        mten_permute(x, MTEN_DIMS(0)),
        mten_expand(x, MTEN_SHAPE(1, -1)),
        mten_cast(x, MTEN_F32),
        mten_concat(1, &x, 0),
        mten_growable(x, 0, NULL),
        mten_floor(x),
        mten_redistribute_wait(mten_redistribute_begin(x, host_line(), placed("S(0)")))};
    pair[0] = pair[1] = -1;
    expect_counting(mten_redistribute_wait(request), 0, 1);
    for (int i = 0; i < COUNT_OF(results); i++) {
        expect_counting(results[i], 0, 1);
        expect_ok(mten_fill_(results[i], mten_int(7)));
    }
    assert_true(pair[0] == -1 && pair[1] == -1);
}

static void a_view_describes_the_local_part(void **state) {
    (void)state;
    mten_tensor *x = mten_transpose(counting(line, MTEN_SHAPE(2L * ranks, 3), "S(0)", 0), 0, 1);
    mten_view view;
    expect_ok(mten_view_acquire(x, MTEN_READ, &view));
    assert_int_equal(view.dtype, MTEN_F32);
    assert_int_equal(view.device, mten_context_device(context));
    expect_shape(view.shape, MTEN_SHAPE(3, 2));
    expect_shape(view.global_shape, MTEN_SHAPE(3, 2L * ranks));
    assert_true(view.start[0] == 0 && view.start[1] == 2L * rank);
    assert_true(view.strides[0] == 1 && view.strides[1] == 3);
    expect_refusal(mten_view_acquire(x, MTEN_READ, &view), "has a view already");
    expect_ok(mten_view_release(x));
    expect_refusal(mten_view_release(x), "has no view");
    expect_refusal(mten_view_acquire(x, (mten_access)2, &view), "2 is not an access");
    expect_refusal(mten_view_acquire(x, MTEN_READ, NULL), "NULL");

    mten_tensor *first = counting(mten_mesh_parse(context, "1"), MTEN_SHAPE(3), "R", 0);
    expect_ok(mten_view_acquire(first, MTEN_WRITE, &view)); /* ends with the tensor */
    expect_shape(view.shape, MTEN_SHAPE(rank == 0 ? 3 : 0));
}

static void a_read_view_is_a_snapshot(void **state) {
    (void)state;
    mten_tensor *x = counting(host_line(), MTEN_SHAPE(3), "R", 0);
    mten_view view;
    expect_ok(mten_view_acquire(x, MTEN_READ, &view));
    expect_ok(mten_add_scalar_(x, mten_int(10)));
    expect_counting(x, 10, 1);
    assert_memory_equal(view.data, ((float[]){0, 1, 2}), 3 * sizeof(float));
    expect_ok(mten_view_release(x));
}

static void a_write_view_changes_only_its_tensor(void **state) {
    (void)state;
    mten_tensor *x = counting(host_line(), MTEN_SHAPE(3), "R", 0);
    mten_tensor *before = mten_reshape(x, MTEN_SHAPE(3, 1));
    mten_view view;
    expect_ok(mten_view_acquire(x, MTEN_WRITE, &view));
    float *data = view.data;
    data[0] = 5;
    mten_tensor *during = mten_reshape(x, MTEN_SHAPE(1, 3));
    expect_ok(mten_add_scalar_(x, mten_int(10)));
    assert_float_equal(data[0], 15, 0);
    data[2] = 7;
    expect_ok(mten_view_release(x));
    EXPECT_ELEMENTS(before, 0, 1, 2);
    EXPECT_ELEMENTS(during, 5, 1, 2);
    EXPECT_ELEMENTS(x, 15, 11, 7);
    assert_ptr_equal(address_of(mten_reshape(x, MTEN_SHAPE(3, 1))), data);

    mten_tensor *repeated = mten_expand(counting(host_line(), MTEN_SHAPE(1), "R", 4), MTEN_SHAPE(3));
    expect_ok(mten_view_acquire(repeated, MTEN_WRITE, &view));
    *(float *)view.data = 9;
    EXPECT_ELEMENTS(repeated, 9, 4, 4);
}

int test_memory(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_dtype_goes_in_and_out),
        SCOPED_TEST(a_whole_value_may_exceed_one_chunk),
        SCOPED_TEST(a_whole_value_is_copied_with_no_traffic),
        SCOPED_TEST(local_parts_make_one_tensor),
        SCOPED_TEST(one_ranks_mistake_fails_all_and_harms_none),
        SCOPED_TEST(a_read_checks_its_room),
        SCOPED_TEST(wrapped_memory_is_read_and_written_where_it_is),
        SCOPED_TEST(wrapped_memory_may_have_strides),
        SCOPED_TEST(no_result_shares_wrapped_memory),
        SCOPED_TEST(a_view_describes_the_local_part),
        SCOPED_TEST(a_read_view_is_a_snapshot),
        SCOPED_TEST(a_write_view_changes_only_its_tensor),
    };
    return RUN_SUITE(tests);
}
