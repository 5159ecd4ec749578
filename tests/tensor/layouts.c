/* What the solver's choices cost on real ranks, and strict mode. test_solver.c has the choices themselves. */
#include "tensor/suites.h"

static void a_tensor_parallel_mlp_moves_nothing_until_it_is_reduced(void **state) {
    (void)state;
    mten_tensor *x = counting(grid(), MTEN_SHAPE(4, 3), "S(0),R", 0);
    mten_tensor *up = counting(grid(), MTEN_SHAPE(3, 7), "R,S(1)", 0),
                *bias = counting(grid(), MTEN_SHAPE(7), "R,R", 0);
    mten_tensor *down = counting(grid(), MTEN_SHAPE(7, 3), "R,S(0)", 0);
    mten_context_set_strict(context, true);
    take_received();
    mten_tensor *y = mten_matmul(mten_add(mten_matmul(x, up), bias), down);
    expect_placements(mten_add(y, y), "S(0),P(sum)");
    assert_int_equal(mten_counter(context, "collectives"), 0);
    mten_redistribute(y, grid(), placed("S(0),R"));
    assert_int_equal(mten_traffic_of(context, "redistribute", "all_reduce").collectives, ranks > 1);
    assert_int_equal(mten_counter(context, "collectives"), ranks > 1);
}

static void the_smaller_operand_is_the_one_that_moves(void **state) {
    (void)state;
    mten_tensor *tall = counting(line, MTEN_SHAPE(120, 12), "S(0)", 0);
    mten_tensor *small = counting(line, MTEN_SHAPE(12, 2), "S(0)", 0);
    take_received();
    expect_placements(mten_matmul(tall, small), "S(0)");
    assert_int_equal(take_received_by_all(), (ranks - 1) * 12 * 2 * 4);
}

static void an_input_that_is_used_twice_moves_once(void **state) {
    (void)state;
    mten_tensor *x = counting(line, MTEN_SHAPE(12), "P(sum)", 0);
    take_received();
    mten_tensor *squares = mten_mul(x, x);
    assert_int_equal(mten_counter(context, "collectives"), ranks > 1);
    assert_int_equal(take_received_by_all(), (ranks - 1) * 12 * 4); /* one reduce-scatter */
    EXPECT_ELEMENTS(squares, 0, 1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121);
}

static void explicit_lengths_and_orders_are_followed(void **state) {
    (void)state;
    if (ranks != 4) skip();
    static const char *const layouts[] = {"S(0,order=1),S(0)", "S(0,lengths=5+0+1+3),S(0)",
                                          "S(0,lengths=1+8),R"};
    mten_tensor *whole = counting(grid(), MTEN_SHAPE(9), "R,R", 0);
    mten_tensor *chunked = counting(grid(), MTEN_SHAPE(9), "S(0),S(0)", 0);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        mten_tensor *x = counting(grid(), MTEN_SHAPE(9), layouts[i], 0);
        take_received();
        mten_tensor *sum = mten_add(whole, x);
        assert_int_equal(take_received_by_all(), 0);
        expect_placements(sum, layouts[i]);
        expect_counting(mten_add(sum, chunked), 0, 3);
    }
}

static void strict_mode_refuses_only_implicit_traffic(void **state) {
    (void)state;
    if (ranks == 1) skip();
    mten_shape shape = MTEN_SHAPE(4, 4);
    mten_tensor *rows = counting(line, shape, "S(0)", 0), *columns = counting(line, shape, "S(1)", 0);
    mten_tensor *whole = counting(line, shape, "R", 0), *terms = counting(line, shape, "P(sum)", 0);
    assert_non_null(mten_add(rows, columns)); /* so that the lenient answer is in the cache */
    assert_false(mten_context_is_strict(context));
    expect_ok(mten_context_set_strict(context, true));
    take_received();
    expect_refusal(!mten_add(rows, columns), "strict mode refuses to redistribute [4,4] from S(");
    expect_refusal(!mten_matmul(rows, rows), "strict mode");
    expect_refusal(!mten_exp(terms), "from P(sum)");
    expect_refusal(mten_add_(whole, rows), "strict mode");
    assert_int_equal(mten_counter(context, "collectives"), 0);
    expect_counting(whole, 0, 1);
    expect_counting(mten_add(rows, whole), 0, 2);
    expect_counting(mten_add(rows, mten_redistribute(columns, line, placed("S(0)"))), 0, 2);
    expect_placements(mten_matmul_as(columns, rows, placed("R")), "R");
    assert_true(mten_context_is_strict(context));
    expect_ok(mten_context_set_strict(context, false));
    expect_counting(mten_add(rows, columns), 0, 2);
}

int test_layouts(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_tensor_parallel_mlp_moves_nothing_until_it_is_reduced),
        SCOPED_TEST(the_smaller_operand_is_the_one_that_moves),
        SCOPED_TEST(an_input_that_is_used_twice_moves_once),
        SCOPED_TEST(explicit_lengths_and_orders_are_followed),
        SCOPED_TEST(strict_mode_refuses_only_implicit_traffic),
    };
    return RUN_SUITE(tests);
}
