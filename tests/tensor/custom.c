/* What the kernel of a custom op is given, and what comes of its outputs. */
#include "tensor/suites.h"

/* What a kernel saw. */
struct witness {
    int calls;
    mten_view input, output;
};

/* Doubles a vector of any stride. */
static int twice(const mten_kernel_call *call) {
    const mten_view *x = &call->inputs[0], *y = &call->outputs[0];
    struct witness *witness = call->user;
    *witness = (struct witness){witness->calls + 1, *x, *y};
    for (int64_t i = 0; i < x->shape.length[0]; i++)
        ((float *)y->data)[i] = 2 * ((const float *)x->data)[i * x->strides[0]];
    return call->stream != NULL;
}

/* Completes the options to an op of `twice`. */
static mten_custom *declare_twice(mten_custom_options options, const char *placements) {
    mten_custom_parameter vector = {.placements = placed(placements)};
    options.size = sizeof options;
    options.mesh = options.mesh ? options.mesh : host_line();
    options.input_count = options.output_count = 1;
    options.inputs = options.outputs = &vector;
    options.cpu_kernel = twice;
    return mten_custom_shard(&options);
}

static mten_tensor *apply(mten_custom *op, mten_tensor *x) {
    mten_tensor *y;
    expect_ok(mten_custom_call(op, 1, (mten_argument[]){mten_tensor_argument(x)}, 1, &y));
    return y;
}

static void uneven_shards_keep_the_global_shape(void **state) {
    (void)state;
    struct witness seen = {0};
    mten_custom *op = declare_twice((mten_custom_options){.name = "uneven", .user = &seen}, "S(0)");
    mten_tensor *x = counting(host_line(), MTEN_SHAPE(7), "S(0)", 0), *y = apply(op, x);
    expect_shape(mten_tensor_shape(y), MTEN_SHAPE(7));
    expect_placements(y, "S(0)");
    EXPECT_ELEMENTS(mten_mean(y, MTEN_ALL_DIMS, false), 6);
    mten_box box = own_box(host_line(), MTEN_SHAPE(7), "S(0)");
    assert_ptr_equal(seen.input.data, address_of(x));
    assert_ptr_equal(seen.output.data, address_of(y));
    assert_int_equal(seen.output.start[0], box.start[0]);
    expect_shape(seen.output.shape, box.shape);
    expect_shape(seen.output.global_shape, MTEN_SHAPE(7));
}

static void a_kernel_runs_on_empty_shards_but_not_outside_the_mesh(void **state) {
    (void)state;
    struct witness seen = {0};
    mten_custom *op = declare_twice((mten_custom_options){.name = "empty", .user = &seen}, "S(0)");
    EXPECT_ELEMENTS(apply(op, counting(host_line(), MTEN_SHAPE(1), "S(0)", 4)), 8);
    expect_shape(seen.input.shape, MTEN_SHAPE(rank == 0));
    expect_shape(mten_tensor_shape(apply(op, counting(host_line(), MTEN_SHAPE(0), "S(0)", 0))),
                 MTEN_SHAPE(0));
    assert_int_equal(seen.calls, 2);

    mten_mesh *first = mten_mesh_create(context, MTEN_SHAPE(1), MESH_OPTIONS(.device = MTEN_DEVICE_CPU));
    op = declare_twice((mten_custom_options){.name = "alone", .mesh = first, .user = &seen}, "R");
    EXPECT_ELEMENTS(apply(op, counting(first, MTEN_SHAPE(2), "R", 1)), 2, 4);
    assert_int_equal(seen.calls, rank == 0 ? 3 : 2);
}

static void strides_reach_only_a_kernel_that_takes_them(void **state) {
    (void)state;
    mten_tensor *x = mten_slice(counting(host_line(), MTEN_SHAPE(9), "R", 0), 0, 1, 9, 3);
    for (int strided = 0; strided < 2; strided++) {
        struct witness seen = {0};
        mten_custom_options options = {
            .name = strided ? "strided" : "dense", .user = &seen, .strided_inputs = strided};
        EXPECT_ELEMENTS(apply(declare_twice(options, "R"), x), 2, 8, 14);
        assert_int_equal(seen.input.strides[0], strided ? 3 : 1);
        assert_int_equal(seen.input.data == address_of(x), strided);
    }
}

static void inputs_move_to_the_declared_placements(void **state) {
    (void)state;
    struct witness seen = {0};
    mten_custom *op =
        declare_twice((mten_custom_options){.name = "moving", .user = &seen, .redistribute = true}, "S(0)");
    take_received();
    expect_counting(apply(op, counting(host_line(), MTEN_SHAPE(7), "P(sum)", 0)), 0, 2);
    assert_int_equal(mten_traffic_of(context, "moving", "reduce_scatter").collectives, ranks > 1);
    expect_counting(apply(op, counting(host_line(), MTEN_SHAPE(7), "R", 0)), 0, 2);
    expect_counting(apply(op, mten_slice(counting(host_line(), MTEN_SHAPE(12), "S(0)", 0), 0, 5, 12, 1)), 10,
                    2);
    expect_shape(seen.input.shape, own_box(host_line(), MTEN_SHAPE(7), "S(0)").shape);
    if (ranks != 3) return;
    op = declare_twice((mten_custom_options){.name = "lengths", .user = &seen, .redistribute = true},
                       "S(0,lengths=0+6+1)");
    mten_tensor *y = apply(op, counting(host_line(), MTEN_SHAPE(7), "S(0)", 0));
    expect_placements(y, "S(0,lengths=0+6+1)");
    expect_counting(y, 0, 2);
}

/* (x, scale, weights, shift) gives scale * x + shift, and the dot product of x and the weights in f64. */
static int affine_infer(const mten_infer_call *call) {
    call->outputs[0] = call->inputs[0];
    call->outputs[1] = (mten_tensor_type){MTEN_F64, MTEN_SHAPE_0D};
    return call->plain[0] || call->inputs[1].dtype != MTEN_NO_DTYPE || *(const float *)call->plain[1] == 0;
}

static int affine(const mten_kernel_call *call) {
    const mten_view *x = &call->inputs[0];
    const float *values = x->data, *weights = call->inputs[2].data;
    float scale = *(const float *)call->plain[1], shift = *(const int8_t *)call->plain[3];
    double dot = 0;
    for (int64_t i = 0; i < x->shape.length[0]; i++) {
        ((float *)call->outputs[0].data)[i] = scale * values[i] + shift;
        dot += values[i] * weights[x->start[0] + i];
    }
    *(double *)call->outputs[1].data = dot;
    return call->plain[2] || call->inputs[3].data;
}

static void an_op_has_several_inputs_and_outputs(void **state) {
    (void)state;
    mten_custom_parameter inputs[] = {MTEN_TENSOR(mten_shard(0)), MTEN_PLAIN, MTEN_TENSOR(mten_replicate()),
                                      MTEN_PLAIN};
    mten_custom_parameter outputs[] = {MTEN_TENSOR(mten_shard(0)), MTEN_TENSOR(mten_partial(MTEN_SUM))};
    char name[] = "affine";
    mten_custom *op =
        mten_custom_shard(&(mten_custom_options){sizeof(mten_custom_options), name, host_line(), 4, inputs, 2,
                                                 outputs, .infer = affine_infer, .cpu_kernel = affine});
    memset(inputs, 0xff, sizeof inputs); /* the op has copies */
    memset(outputs, 0xff, sizeof outputs);
    name[0] = '?';
    mten_tensor *x = counting(host_line(), MTEN_SHAPE(5), "S(0)", 0), *results[2];
    mten_tensor *weights = counting(host_line(), MTEN_SHAPE(5), "R", 1);
    for (int8_t shift = 1; shift <= 2; shift++) {
        float scale = 3.0F * (float)shift;
        mten_argument arguments[] = {mten_tensor_argument(x), mten_plain_argument(&scale, sizeof scale),
                                     mten_tensor_argument(weights),
                                     mten_plain_argument(&shift, sizeof shift)};
        expect_ok(mten_custom_call(op, 4, arguments, 2, results));
        expect_counting(results[0], shift, scale);
        expect_placements(results[1], "P(sum)");
        expect_array(results[1], MTEN_F64, &(struct array){MTEN_SHAPE_0D, {2 + 6 + 12 + 20}});
    }
    expect_refusal(mten_custom_call(op, 0, NULL, 2, results), "affine: ");
}

static int indices_infer(const mten_infer_call *call) {
    call->outputs[0] = (mten_tensor_type){MTEN_F32, MTEN_SHAPE(*(const int *)call->plain[0])};
    return 0;
}

static int indices(const mten_kernel_call *call) {
    const mten_view *y = &call->outputs[0];
    for (int64_t i = 0; i < y->shape.length[0]; i++)
        ((float *)y->data)[i] = (float)(y->start[0] + i);
    return 0;
}

static void an_op_needs_no_tensor_input(void **state) {
    (void)state;
    mten_custom *op = mten_custom_shard(
        &(mten_custom_options){sizeof(mten_custom_options), "indices", host_line(), 1, &MTEN_PLAIN, 1,
                               &MTEN_TENSOR(mten_shard(0)), .infer = indices_infer, .cpu_kernel = indices});
    for (int length = 4; length <= 5; length++) {
        mten_tensor *y;
        expect_ok(
            mten_custom_call(op, 1, (mten_argument[]){mten_plain_argument(&length, sizeof length)}, 1, &y));
        struct array want = array_counting(MTEN_SHAPE(length), 0);
        expect_array(y, MTEN_F32, &want);
    }
}

int test_custom(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(uneven_shards_keep_the_global_shape),
        SCOPED_TEST(a_kernel_runs_on_empty_shards_but_not_outside_the_mesh),
        SCOPED_TEST(strides_reach_only_a_kernel_that_takes_them),
        SCOPED_TEST(inputs_move_to_the_declared_placements),
        SCOPED_TEST(an_op_has_several_inputs_and_outputs),
        SCOPED_TEST(an_op_needs_no_tensor_input),
    };
    return RUN_SUITE(tests);
}
