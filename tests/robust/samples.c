/* Each sample returns whether all its calls succeeded. */
#include "robust/samples.h"

#include <meshten/dlpack.h>

#include <string.h>

#define ROWS MTEN_PLACE(mten_shard(0))
#define WHOLE MTEN_PLACE(mten_replicate())

bool samples_prepare(void) {
    FILE *file = fopen("program.jsonl", "w");
    if (!file) return false;
    fputs("{\"op\":\"mesh\",\"out\":\"m\",\"shape\":[-1],\"names\":[\"all\"]}\n"
          "{\"op\":\"tensor\",\"out\":\"a\",\"mesh\":\"m\",\"dtype\":\"f32\",\"shape\":[5],"
          "\"placements\":\"S(0)\",\"data\":[0,1,2,3,4]}\n"
          "{\"op\":\"add\",\"out\":\"a\",\"in\":[\"a\",1]}\n"
          "{\"op\":\"print\",\"in\":[\"a\"],\"locals\":true}\n"
          "{\"op\":\"save\",\"in\":[\"a\"],\"path\":\"a.npy\"}\n",
          file);
    return fclose(file) == 0;
}

static bool add_to_x(struct subject *subject, mten_tensor *copy) {
    subject->doubled = mten_add_(subject->x, copy) == MTEN_OK;
    return subject->doubled;
}

/* x x' x / |x|^2 is x, and exactly so for small integers. */
bool sample_ops(struct subject *subject) {
    mten_tensor *x = subject->x, *column = mten_reshape(x, MTEN_SHAPE(-1, 1));
    mten_tensor *outer = mten_matmul(column, mten_transpose(column, 0, 1));
    mten_tensor *copy = mten_div(mten_matmul(outer, x), mten_sum(mten_mul(x, x), MTEN_ALL_DIMS, false));
    mten_tensor *parts[] = {mten_slice(copy, 0, 0, 2, 1), mten_slice(copy, 0, 2, SAMPLE_LENGTH, 1)};
    return add_to_x(subject, mten_concat(2, parts, 0));
}

bool sample_redistribution(struct subject *subject) {
    mten_tensor *terms = mten_redistribute(subject->x, subject->mesh, MTEN_PLACE(mten_partial(MTEN_SUM)));
    return add_to_x(subject, mten_redistribute_wait(mten_redistribute_begin(terms, subject->mesh, WHOLE)));
}

bool sample_lazy(struct subject *subject) {
    if (mten_context_set_lazy(subject->context, true) != MTEN_OK) return false;
    mten_scope scope = mten_scope_begin(subject->context);
    mten_tensor *whole = mten_redistribute(mten_neg(subject->x), subject->mesh, WHOLE);
    bool added = add_to_x(subject, mten_relu(mten_neg(whole)));
    mten_scope_end(scope);
    return added && mten_context_set_lazy(subject->context, false) == MTEN_OK;
}

/* The gradient of -|x|^2 is -2x. */
bool sample_training(struct subject *subject) {
    mten_sgd_options options = {.size = sizeof options, .momentum = 0.5};
    if (!subject->optimizer) subject->optimizer = mten_sgd_create(subject->context, &options);
    if (!subject->added) subject->added = !mten_optimizer_add(subject->optimizer, "x", subject->x, NULL);
    if (!subject->added || mten_optimizer_zero_grad(subject->optimizer) != MTEN_OK) return false;
    mten_tensor *loss = mten_neg(mten_sum(mten_mul(subject->x, subject->x), MTEN_ALL_DIMS, false));
    if (mten_backward(loss) != MTEN_OK || !mten_optimizer_clip(subject->optimizer, 100)) return false;
    subject->doubled = mten_optimizer_step(subject->optimizer, 0.5) == MTEN_OK;
    return subject->doubled;
}

static int copy_kernel(const mten_kernel_call *call) {
    size_t bytes = (size_t)call->inputs[0].shape.length[0] * sizeof(float);
    if (bytes > 0) memcpy(call->outputs[0].data, call->inputs[0].data, bytes);
    return 0;
}

bool sample_custom(struct subject *subject) {
    const mten_custom_parameter inputs[] = {MTEN_TENSOR(mten_replicate()), MTEN_PLAIN};
    mten_custom_options options = {
        sizeof options,      "duplicate", subject->mesh, 2, inputs, 1, inputs, .cpu_kernel = copy_kernel,
        .redistribute = true};
    if (!subject->custom) subject->custom = mten_custom_shard(&options);
    const mten_argument arguments[] = {mten_tensor_argument(subject->x), mten_plain_argument("plain", 5)};
    mten_tensor *copy = NULL;
    return mten_custom_call(subject->custom, 2, arguments, 1, &copy) == MTEN_OK && add_to_x(subject, copy);
}

bool sample_checkpoint(struct subject *subject) {
    mten_save_options options = {sizeof options, 1, &(mten_metadata){"step", "1"}};
    if (mten_checkpoint_save(subject->context, "saved", 1, &(mten_named_tensor){"x", subject->x}, &options))
        return false;
    mten_checkpoint *checkpoint = mten_checkpoint_open(subject->context, "saved");
    mten_tensor *copy = mten_checkpoint_load(checkpoint, "x", subject->mesh, WHOLE, NULL);
    mten_checkpoint_close(checkpoint);
    return add_to_x(subject, copy);
}

/* A local call fails on one rank alone, which then makes it again. */
bool sample_offload(struct subject *subject) {
    mten_status status = mten_tensor_offload(subject->x);
    if (status == MTEN_ERROR_MEMORY) status = mten_tensor_offload(subject->x);
    return status == MTEN_OK && mten_context_trim(subject->context) == MTEN_OK &&
           add_to_x(subject, subject->x);
}

bool sample_dlpack(struct subject *subject) {
    struct DLManagedTensor *part = mten_to_dlpack(subject->x, MTEN_READ);
    return part && add_to_x(subject, mten_from_dlpack(subject->mesh, mten_tensor_dtype(subject->x),
                                                      mten_tensor_shape(subject->x), ROWS, part));
}

bool sample_program(struct subject *subject) {
    FILE *sink = fopen("/dev/null", "w");
    if (!sink) return false;
    mten_status status = mten_replay(subject->context, "program.jsonl", sink);
    fclose(sink);
    return status == MTEN_OK && add_to_x(subject, mten_npy_load("a.npy", subject->mesh, ROWS));
}
