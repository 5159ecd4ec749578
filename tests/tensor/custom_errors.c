/* How declaring or calling a custom op fails. */
#include "tensor/suites.h"

static int fail_with_cause(const mten_kernel_call *call) {
    snprintf(call->message, call->message_bytes, "out of luck");
    return 42;
}

/* An op of a sharded vector and a plain argument. Its kernel would poison the context if it ran. */
static mten_custom_options sound_options(const char *name) {
    static mten_custom_parameter parameters[2];
    parameters[0] = MTEN_TENSOR(mten_shard(0));
    parameters[1] = MTEN_PLAIN;
    return (mten_custom_options){
        sizeof(mten_custom_options),  name, host_line(), 2, parameters, 1, parameters,
        .cpu_kernel = fail_with_cause};
}

#define EXPECT_BAD_DECLARATION(field, value, cause)                                                          \
    do {                                                                                                     \
        mten_custom_options options = sound_options("bad");                                                  \
        options.field = (value);                                                                             \
        expect_refusal(!mten_custom_shard(&options), cause);                                                 \
    } while (0)

static void a_bad_declaration_names_its_cause(void **state) {
    (void)state;
    mten_custom_parameter unplaced[2] = {{0}}, two_axes = MTEN_TENSOR(mten_shard(0), mten_replicate());
    mten_custom_parameter placed_plain[] = {MTEN_PLAIN, {true, placed("R")}};
    EXPECT_BAD_DECLARATION(inputs, unplaced, "input 0 of \"bad\": it is a tensor, but has no placements");
    EXPECT_BAD_DECLARATION(inputs, placed_plain, "input 1 of \"bad\": it is not a tensor, so it can have no");
    EXPECT_BAD_DECLARATION(outputs, &two_axes,
                           "output 0 of \"bad\": it has 2 placements, but the mesh has 1");
    EXPECT_BAD_DECLARATION(outputs, &MTEN_PLAIN, "outputs must be tensors");
    EXPECT_BAD_DECLARATION(outputs, &MTEN_TENSOR(mten_shard_lengths(0, 1, NULL)), "bad list of lengths");
    EXPECT_BAD_DECLARATION(outputs, NULL, "the list of outputs is NULL");
    EXPECT_BAD_DECLARATION(output_count, 0, "1 to 32 outputs, not 0");
    EXPECT_BAD_DECLARATION(input_count, 33, "0 to 32 inputs, not 33");
    EXPECT_BAD_DECLARATION(cpu_kernel, NULL, "has no cpu_kernel");
    EXPECT_BAD_DECLARATION(name, "", "the name must have 1 to 63 bytes");
    EXPECT_BAD_DECLARATION(name, "\xff", "the name is not UTF-8");
    EXPECT_BAD_DECLARATION(size, 0, "the options' size is 0");
    if (on_cuda) EXPECT_BAD_DECLARATION(mesh, line, "has no cuda_kernel");
    mten_custom_options sound = sound_options("bad");
    assert_non_null(mten_custom_shard(&sound));
    expect_refusal(!mten_custom_shard(&sound), "there is an op named \"bad\" already");
    sound.name = "matmul";
    assert_non_null(mten_custom_shard(&sound));
}

static const int number = 1;

static mten_status call_with(mten_custom *op, mten_argument first, mten_argument second) {
    mten_tensor *output = VECTOR(0);
    mten_status status = mten_custom_call(op, 2, (mten_argument[]){first, second}, 1, &output);
    assert_int_equal(output == NULL, status != MTEN_OK);
    return status;
}

static void a_bad_call_names_its_cause(void **state) {
    (void)state;
    mten_custom_options options = sound_options("picky");
    mten_custom *op = mten_custom_shard(&options);
    mten_argument plain = mten_plain_argument(&number, sizeof number);
    mten_argument cut = mten_tensor_argument(counting(host_line(), MTEN_SHAPE(4), "S(0)", 0));
    mten_argument whole = mten_tensor_argument(counting(host_line(), MTEN_SHAPE(4), "R", 0));
    mten_argument elsewhere = mten_tensor_argument(counting(grid(), MTEN_SHAPE(4), "R,R", 0));
    mten_argument point = mten_tensor_argument(counting(host_line(), MTEN_SHAPE_0D, "R", 0));
    mten_tensor *outputs[2];
    expect_refusal(mten_custom_call(op, 1, &cut, 1, outputs), "picky: the op takes 2 arguments, not 1");
    expect_refusal(mten_custom_call(op, 2, (mten_argument[]){cut, plain}, 2, outputs),
                   "gives 1 outputs, not 2");
    expect_refusal(mten_custom_call(op, 2, NULL, 1, outputs), "a list is NULL");
    expect_refusal(call_with(op, cut, cut), "argument 1: it is a tensor, but the op declares no placements");
    expect_refusal(call_with(op, plain, plain),
                   "argument 0: it is not a tensor, but the op declares placements");
    expect_refusal(call_with(op, cut, mten_plain_argument(NULL, 0)), "argument 1: the plain value is NULL");
    expect_refusal(call_with(op, whole, plain), "it is f32[4] R, but the op declares S(0) and may not");
    expect_refusal(call_with(op, point, plain), "dim 0 is out of range");
    expect_refusal(call_with(op, elsewhere, plain), "argument 0: it is not on the op's mesh");
    expect_refusal(call_with(op, mten_tensor_argument(NULL), plain),
                   "it is not on the op's mesh"); /* as before */
    expect_ok(mten_sync(context));
}

static int refuse_inputs(const mten_infer_call *call) {
    snprintf(call->message, call->message_bytes, "%s will not do", mten_dtype_name(call->inputs[0].dtype));
    return 3;
}

static int forget_outputs(const mten_infer_call *call) {
    (void)call;
    return 0;
}

static int call_the_library(const mten_infer_call *call) {
    snprintf(call->message, call->message_bytes, "%s", mten_status_name(mten_sync(context)));
    return 1;
}

static void a_failure_to_infer_harms_nothing(void **state) {
    (void)state;
    const struct {
        const char *name, *cause;
        int (*infer)(const mten_infer_call *);
    } cases[] = {{"refusing", "`infer` refused the inputs with code 3: f32 will not do", refuse_inputs},
                 {"forgetful", "output 0: 0 is not a dtype", forget_outputs},
                 {"reentrant", "argument", call_the_library}};
    mten_argument plain = mten_plain_argument(&number, sizeof number);
    mten_tensor *x = counting(host_line(), MTEN_SHAPE(4), "S(0)", 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_custom_options options = sound_options(cases[i].name);
        options.infer = cases[i].infer;
        expect_refusal(call_with(mten_custom_shard(&options), mten_tensor_argument(x), plain),
                       cases[i].cause);
    }
    mten_custom_options options = sound_options("shapeless");
    options.inputs = (mten_custom_parameter[]){MTEN_PLAIN, MTEN_PLAIN};
    expect_refusal(call_with(mten_custom_shard(&options), plain, plain), "no tensor input needs `infer`");
    expect_counting(x, 0, 1);
}

static void strict_mode_binds_an_op_that_may_redistribute(void **state) {
    (void)state;
    if (ranks == 1) skip();
    mten_custom_options options = sound_options("lenient");
    options.redistribute = true;
    mten_argument terms = mten_tensor_argument(counting(host_line(), MTEN_SHAPE(4), "P(sum)", 0));
    mten_context_set_strict(context, true);
    expect_refusal(call_with(mten_custom_shard(&options), terms, mten_plain_argument(&number, sizeof number)),
                   "strict mode");
}

static int fail_on_the_last_rank(const mten_kernel_call *call) {
    if (rank == ranks - 1) return fail_with_cause(call);
    *(float *)call->outputs[0].data = 0;
    return 0;
}

/* The peers' status shows that they were told: had they waited in vain, it would be a time-out. */
static void a_failing_kernel_poisons_every_rank(void **state) {
    (void)state;
    mten_context *doomed = mten_context_create(NULL);
    mten_custom_options options = sound_options("unlucky");
    options.mesh = mten_mesh_create(doomed, MTEN_SHAPE(-1), MESH_OPTIONS(.device = MTEN_DEVICE_CPU));
    options.cpu_kernel = fail_on_the_last_rank;
    mten_tensor *x = counting(options.mesh, MTEN_SHAPE(ranks), "S(0)", 0), *y;
    expect_ok(mten_sync(context)); /* or the notice could reach a peer that is still making x */
    mten_argument arguments[] = {mten_tensor_argument(x), mten_plain_argument(&number, sizeof number)};
    mten_status status = mten_custom_call(mten_custom_shard(&options), 2, arguments, 1, &y);
    if (status == MTEN_OK) status = mten_tensor_read(y, NULL, 0);
    assert_int_equal(status, rank == ranks - 1 ? MTEN_ERROR_CALLBACK : MTEN_ERROR_COMM);
    assert_contains(mten_last_error(doomed), "unlucky(f32[");
    assert_contains(mten_last_error(doomed), "the kernel failed with code 42: out of luck");
    assert_null(mten_neg(x));
    assert_int_equal(mten_sync(doomed), MTEN_ERROR_POISONED);
    assert_contains(mten_last_error(doomed), "out of luck");
    mten_context_destroy(doomed);
    expect_counting(counting(line, MTEN_SHAPE(5), "S(0)", 0), 0, 1);
}

int test_custom_errors(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_bad_declaration_names_its_cause),
        SCOPED_TEST(a_bad_call_names_its_cause),
        SCOPED_TEST(a_failure_to_infer_harms_nothing),
        SCOPED_TEST(strict_mode_binds_an_op_that_may_redistribute),
        SCOPED_TEST(a_failing_kernel_poisons_every_rank),
    };
    return RUN_SUITE(tests);
}
