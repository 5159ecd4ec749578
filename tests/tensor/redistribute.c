/* Redistribution between meshes and devices, and in two halves. */
#include "tensor/suites.h"

static void a_value_survives_any_mesh_and_device(void **state) {
    (void)state;
    const struct {
        mten_mesh *mesh;
        const char *placements;
    } stops[] = {{line, "S(0)"},
                 {host_line(), "S(0)"},
                 {grid(), "S(0),P(sum)"},
                 {host_line(), "S(1)"},
                 {mesh_of_ranks(MTEN_SHAPE(1), 1, (int[]){ranks - 1}), "R"},
                 {mten_mesh_parse(context, "1"), "S(1)"},
                 {host_line(), "P(max)"},
                 {grid(), "S(1),R"}};
    for (int from = 0; from < COUNT_OF(stops); from++) {
        mten_tensor *x = counting(stops[from].mesh, MTEN_SHAPE(5, 2), stops[from].placements, -4);
        for (int to = 0; to < COUNT_OF(stops); to++) {
            mten_tensor *y = mten_redistribute(x, stops[to].mesh, placed(stops[to].placements));
            assert_ptr_equal(mten_tensor_mesh(y), stops[to].mesh);
            expect_placements(y, stops[to].placements);
            expect_counting(y, -4, 1);
        }
    }
}

static void a_rank_receives_only_what_it_lacks(void **state) {
    (void)state;
    mten_tensor *x = counting(line, MTEN_SHAPE(12, 12), "S(0)", 0);
    take_received();
    mten_redistribute(x, host_line(), placed("S(0)"));
    assert_int_equal(take_received(), 0);
    mten_redistribute(x, mten_mesh_parse(context, "1"), placed("R"));
    assert_int_equal(take_received(), rank == 0 ? (144 - 144 / ranks) * 4 : 0);
    if (ranks != 4) return;
    mten_redistribute(counting(grid(), MTEN_SHAPE(12, 12), "S(0),S(1)", 0), grid(), placed("S(1),S(0)"));
    bool swaps = rank == 1 || rank == 2;
    if (swaps) assert_int_equal(mten_counter(context, "collectives"), 1);
    assert_int_equal(take_received(), swaps ? 36 * 4 : 0);
}

static void several_requests_may_be_in_flight(void **state) {
    (void)state;
    static const char *const targets[] = {"R", "S(1)", "S(0)", "P(sum)"};
    mten_request *requests[2 * COUNT_OF(targets)];
    mten_tensor *x = counting(line, MTEN_SHAPE(50, 7), "S(0)", 0);
    for (int i = 0; i < COUNT_OF(requests); i++) {
        requests[i] = mten_redistribute_begin(x, i % 2 ? host_line() : line, placed(targets[i / 2]));
        expect_ok(mten_add_scalar_(x, mten_int(1))); /* must not reach the requests before it */
    }
    expect_counting(x, COUNT_OF(requests), 1);
    mten_tensor_release(x);
    for (int i = 0; i < COUNT_OF(requests); i++) {
        int next = i * 3 % COUNT_OF(requests); /* neither oldest nor newest first */
        mten_tensor *y = mten_redistribute_wait(requests[next]);
        expect_placements(y, targets[next / 2]);
        expect_counting(y, next, 1);
    }
}

/* Small rounds leave most of the transfer still to do when the context ends. */
static void a_request_need_never_be_waited_for(void **state) {
    (void)state;
    mten_context *other = create_with_setting("MTEN_STAGING_BYTES", "1K", NULL);
    mten_mesh *mesh = mten_mesh_parse(other, "-1");
    mten_tensor *x = counting(mesh, MTEN_SHAPE(40, 40), "P(sum)", 0);
    assert_non_null(mten_redistribute_begin(x, mesh, placed("S(1)")));
    expect_counting(mten_redistribute_wait(mten_redistribute_begin(x, mesh, placed("R"))), 0, 1);
    assert_non_null(mten_redistribute_begin(x, mesh, placed("R")));
    mten_context_destroy(other);
    expect_counting(counting(line, MTEN_SHAPE(5), "S(0)", 0), 0, 1);
}

static void a_bad_target_names_its_cause(void **state) {
    (void)state;
    mten_tensor *x = VECTOR(1, 2);
    expect_refusal(!mten_redistribute(x, line, placed("S(1)")), "dim 1 is out of range");
    expect_refusal(!mten_redistribute_begin(x, grid(), placed("R")), "takes 2 placements, not 1");
    expect_refusal(!mten_redistribute(x, grid(), placed("P(sum),P(max)")), "cannot mix");
    EXPECT_ELEMENTS(x, 1, 2);
}

int test_redistribute(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_value_survives_any_mesh_and_device), SCOPED_TEST(a_rank_receives_only_what_it_lacks),
        SCOPED_TEST(several_requests_may_be_in_flight),    SCOPED_TEST(a_request_need_never_be_waited_for),
        SCOPED_TEST(a_bad_target_names_its_cause),
    };
    return RUN_SUITE(tests);
}
