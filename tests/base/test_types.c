/* Dtypes, shapes, strides and boxes. */
#include "base/dtype.h"
#include "base/shape.h"
#include "base/util.h"
#include "support/box.h"
#include "support/test.h"

#include <math.h>

static void dtypes_have_names_and_sizes(void **state) {
    (void)state;
    static const int64_t bytes[DTYPE_END] = {0, 8, 4, 2, 2, 8, 4, 2, 1, 1, 1};
    for (int i = 0; i < DTYPE_END; i++) {
        assert_int_equal(mten_dtype_parse(mten_dtype_name((mten_dtype)i)), i);
        assert_int_equal(mten_dtype_bytes((mten_dtype)i), bytes[i]);
    }
    assert_int_equal(mten_dtype_parse("BF16"), MTEN_BF16);
    assert_int_equal(mten_dtype_parse(NULL), MTEN_NO_DTYPE);
    assert_string_equal(mten_dtype_name((mten_dtype)-1), "unknown");
}

static void promotion_follows_pytorch(void **state) {
    (void)state;
    /* Rows and columns are in the order of the enum; an entry is a dtype's number, with 0 for bool's 10. */
    static const char *const table[] = {"1111111111", "1222222222", "1232333333", "1224444444", "1234555555",
                                        "1234566666", "1234567777", "1234567878", "1234567799", "1234567890"};
    for (int a = MTEN_F64; a < DTYPE_END; a++) {
        for (int b = MTEN_F64; b < DTYPE_END; b++)
            assert_int_equal(dtype_promote((mten_dtype)a, (mten_dtype)b) % 10, table[a - 1][b - 1] - '0');
        assert_int_equal(dtype_promote((mten_dtype)a, MTEN_NO_DTYPE), a);
        assert_int_equal(dtype_promote(MTEN_NO_DTYPE, (mten_dtype)a), a);
    }
}

static void a_scalar_fits_up_to_the_edge(void **state) {
    (void)state;
    const struct {
        mten_dtype dtype;
        mten_scalar inside, outside;
    } cases[] = {
        {MTEN_I8, mten_int(-128), mten_int(-129)},
        {MTEN_U8, mten_int(255), mten_int(256)},
        {MTEN_U8, mten_bool(true), mten_int(-1)},
        {MTEN_BOOL, mten_int(1), mten_int(2)},
        {MTEN_I32, mten_float(3), mten_float(3.5)},
        {MTEN_I32, mten_float(-0.0), mten_float(NAN)},
        {MTEN_I64, mten_float(-0x1p63), mten_float(0x1p63)},
        {MTEN_F16, mten_int(65519), mten_int(65520)},
        {MTEN_F32, mten_float(INFINITY), mten_float(1e39)},
    };
    struct error error;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(dtype_check_fits(cases[i].dtype, cases[i].inside, &error), MTEN_OK);
        require(dtype_check_fits(cases[i].dtype, cases[i].outside, &error) == MTEN_ERROR_ARGUMENT);
        assert_contains(error.message, mten_dtype_name(cases[i].dtype));
    }
}

static void a_bad_shape_is_refused(void **state) {
    (void)state;
    static const struct {
        mten_shape shape;
        const char *cause;
    } cases[] = {{{9, {0}}, "not 9"},
                 {{2, {3, -1}}, "[3,-1] has a negative length"},
                 {{2, {1 << 28, (1 << 28) + 1}}, "overflows"},
                 {{3, {0, INT64_C(1) << 40, INT64_C(1) << 40}}, "overflows"}};
    struct error error;
    assert_int_equal(shape_check(&MTEN_SHAPE(1 << 28, 1 << 28), &error), MTEN_OK);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        require(shape_check(&cases[i].shape, &error) == MTEN_ERROR_ARGUMENT);
        assert_contains(error.message, cases[i].cause);
    }
    const int64_t low = INT64_MIN;
    assert_int_equal(strlen(shape_text(&MTEN_SHAPE(low, low, low, low, low, low, low, low)).text),
                     8 * 21 + 1);
}

static void shapes_broadcast_from_the_end(void **state) {
    (void)state;
    struct error error;
    mten_shape shape = MTEN_SHAPE(4, 1, 1);
    require(shape_broadcast(&shape, &MTEN_SHAPE(0, 3), &shape, &error) == MTEN_OK);
    assert_string_equal(shape_text(&shape).text, "[4,0,3]");
    require(shape_broadcast(&MTEN_SHAPE(2), &MTEN_SHAPE(3), &shape, &error) == MTEN_ERROR_ARGUMENT);
    assert_contains(error.message, "[2] and [3] do not broadcast");
    require(shape_broadcast(&MTEN_SHAPE(1 << 30, 1), &MTEN_SHAPE(1 << 30), &shape, &error) != MTEN_OK);
    assert_contains(error.message, "overflows");
    int dim;
    assert_true(shape_resolve_dim(3, -3, &dim, &error) == MTEN_OK && dim == 0);
    assert_int_equal(shape_resolve_dim(3, 3, &dim, &error), MTEN_ERROR_ARGUMENT);
}

static void strides_and_boxes(void **state) {
    (void)state;
    int64_t strides[MTEN_MAX_DIMS];
    strides_dense(&MTEN_SHAPE(2, 3, 4), strides);
    assert_true(strides[0] == 12 && strides[1] == 4 && strides[2] == 1);
    assert_true(strides_are_dense(&MTEN_SHAPE(2, 1, 4), (const int64_t[]){4, 99, 1}));
    assert_true(strides_are_dense(&MTEN_SHAPE(0, 4), (const int64_t[]){1, 7}));
    assert_false(strides_are_dense(&MTEN_SHAPE(2, 4), (const int64_t[]){1, 2}));

    const mten_box a = {{2, {4, 4}}, {2, 0}}, b = {{2, {3, 9}}, {5, 1}}, beside = {{2, {4, 4}}, {6, 0}};
    mten_box common;
    assert_true(box_intersect(&a, &b, &common) && box_equal(&common, &(mten_box){{2, {1, 3}}, {5, 1}}));
    assert_int_equal(box_offset(&a, (const int64_t[]){4, 1}, &common), 13);
    assert_false(box_intersect(&a, &beside, &common) || box_equal(&a, &beside));
    assert_int_equal(ceil_div(INT64_MAX, 2), INT64_C(1) << 62);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dtypes_have_names_and_sizes),   cmocka_unit_test(promotion_follows_pytorch),
        cmocka_unit_test(a_scalar_fits_up_to_the_edge),  cmocka_unit_test(a_bad_shape_is_refused),
        cmocka_unit_test(shapes_broadcast_from_the_end), cmocka_unit_test(strides_and_boxes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
