/* The counters, and the table of traffic. */
#include "tensor/suites.h"

static void traffic_is_booked_by_op_and_kind(void **state) {
    (void)state;
    if (ranks == 1) skip();
    /* A rank's shard has a row of blocks. Only an all-reduce this large goes in two halves on MPI. */
    enum { BLOCK_BYTES = 8 << 10 };
    const struct {
        const char *from, *to, *kind;
        int blocks; /* that pass each way between two ranks */
    } cases[] = {{"S(0)", "R", "all_gather", ranks},
                 {"S(0)", "S(1)", "all_to_all", 1},
                 {"P(sum)", "S(0)", "reduce_scatter", ranks},
                 {"P(sum)", "R", "all_reduce", 2 * ranks}};
    mten_shape shape = MTEN_SHAPE(ranks, (int64_t)ranks * BLOCK_BYTES / 4);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_tensor *x = mten_full(line, MTEN_F32, shape, placed(cases[i].from), mten_int(1));
        mten_counters_reset(context);
        assert_non_null(mten_redistribute(x, line, placed(cases[i].to)));
        int bytes = BLOCK_BYTES * (ranks - 1) * cases[i].blocks;
        mten_traffic traffic = mten_traffic_of(context, "redistribute", cases[i].kind);
        assert_int_equal(traffic.collectives, 1);
        assert_int_equal(traffic.sent_bytes, bytes);
        assert_int_equal(traffic.received_bytes, bytes);
        assert_int_equal(mten_counter(context, "sent_bytes"), bytes);
        assert_int_equal(mten_counter(context, "received_bytes"), bytes);
        assert_int_equal(mten_traffic_of(context, "matmul", NULL).collectives, 0);
        assert_int_equal(mten_traffic_of(context, NULL, "exchange").collectives, 0);
    }
}

static void the_table_has_a_row_for_each_op_and_kind(void **state) {
    (void)state;
    if (ranks != 3) skip();
    mten_tensor *x = counting(line, MTEN_SHAPE(30, 3), "S(0)", 0),
                *w = counting(line, MTEN_SHAPE(3, 1), "S(0)", 0);
    mten_counters_reset(context);
    mten_matmul(x, w);
    mten_redistribute(mten_matmul(x, w), line, placed("R"));
    char table[1024] = "";
    FILE *file = fmemopen(table, sizeof table, "w");
    require(file);
    expect_ok(mten_traffic_print(context, file));
    fclose(file);
    assert_contains(table, "op               collective         calls      sent bytes  received bytes\n");
    assert_contains(table, "matmul           all_gather             2              16              16\n");
    assert_contains(table, "redistribute     all_gather             1              80              80\n");
    assert_contains(table, "total                                   3              96              96\n");
    assert_null(strstr(table, "read")); /* which earlier tests did, before the reset */
    expect_refusal(mten_traffic_print(context, NULL), "the file is NULL");
}

static void a_repeated_call_is_lowered_and_compiled_once(void **state) {
    (void)state;
    mten_tensor *x = counting(line, MTEN_SHAPE(ranks, 13), "S(0)", 0);
    mten_counters_reset(context);
    for (int i = 1; i <= 5; i++)
        expect_ok(mten_add_scalar_(x, mten_int(i)));
    assert_int_equal(mten_counter(context, "lowerings"), 1);
    assert_int_equal(mten_counter(context, "kernels"), 5);
    assert_in_range(mten_counter(context, "compiles"), 0, on_cuda);
    assert_int_equal(mten_counter(context, "evictions"), 0);
    expect_counting(x, 15, 1);
}

static void memory_counters_follow_the_device(void **state) {
    (void)state;
    enum { BYTES = 1 << 20 };
    mten_context *fresh = mten_context_create(NULL);
    assert_non_null(mten_full(mten_mesh_parse(fresh, "-1"), MTEN_F32, MTEN_SHAPE(ranks, BYTES / 4),
                              MTEN_PLACE(mten_shard(0)), mten_int(0)));
    int64_t held = mten_counter(fresh, "device_bytes");
    assert_in_range(held, BYTES, 2 * BYTES);
    mten_counters_reset(fresh);
    assert_int_equal(mten_counter(fresh, "device_bytes"), held);
    assert_int_equal(mten_counter(fresh, "device_bytes_peak"), held);
    mten_context_destroy(fresh);
}

static void an_unknown_counter_lists_the_known(void **state) {
    (void)state;
    expect_refusal(mten_counter(context, "kernel") == -1, "\"kernel\" is none of kernels compiles");
    expect_refusal(mten_counter(context, NULL) == -1, "is none of");
}

int test_counters(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(traffic_is_booked_by_op_and_kind),
        SCOPED_TEST(the_table_has_a_row_for_each_op_and_kind),
        SCOPED_TEST(a_repeated_call_is_lowered_and_compiled_once),
        SCOPED_TEST(memory_counters_follow_the_device),
        SCOPED_TEST(an_unknown_counter_lists_the_known),
    };
    return RUN_SUITE(tests);
}
