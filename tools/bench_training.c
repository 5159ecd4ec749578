/* The workloads that are a step of training, run lazily. To check one, the same model is trained eagerly and
 * unsharded on one rank, and the losses must fall alike. */
#include "bench.h"

#include <math.h>
#include <stdlib.h>

enum { CHECKED_STEPS = 2, MAX_PARAMETERS = 148 };

struct trainer;

struct model {
    bool (*make_batch)(struct trainer *trainer);
    mten_tensor *(*loss)(struct trainer *trainer);
    double learning_rate;
};

/* The first pass through a model makes its parameters, in the order in which later passes take them. */
struct trainer {
    const struct model *model;
    mten_context *context;
    mten_mesh *mesh;
    bool small;
    mten_tensor *x, *y;
    mten_optimizer *optimizer;
    int parameter_count, next_parameter, steps;
    mten_tensor *parameters[MAX_PARAMETERS];
    mten_tensor *losses[CHECKED_STEPS];
};

enum start { NOISE, ZEROS, ONES };

/* With `gathered`, ops see it whole. */
static mten_tensor *parameter(struct trainer *trainer, mten_shape shape, int cut_dim, enum start start,
                              bool gathered) {
    int index = trainer->next_parameter++;
    if (index < trainer->parameter_count) return trainer->parameters[index];
    mten_placements cut = MTEN_PLACE(mten_shard(cut_dim));
    mten_tensor *made =
        start == NOISE
            ? mten_mul_scalar(mten_randn(trainer->mesh, MTEN_F32, shape, cut, 10 + (uint64_t)index),
                              mten_float(0.02))
            : mten_full(trainer->mesh, MTEN_F32, shape, cut, mten_int(start == ONES));
    char name[16];
    snprintf(name, sizeof name, "%d", index);
    mten_parameter_options decay = {.size = sizeof decay, .weight_decay = 0.01};
    if (mten_optimizer_add(trainer->optimizer, name, made, &decay) != MTEN_OK) return NULL;
    if (gathered && mten_compute_as(made, MTEN_F32, MTEN_PLACE(mten_replicate())) != MTEN_OK) return NULL;
    trainer->parameter_count = index + 1;
    return trainer->parameters[index] = made;
}

static bool mlp_batch(struct trainer *trainer) {
    mten_shape shape = trainer->small ? MTEN_SHAPE(6, 8) : MTEN_SHAPE(256, 512);
    trainer->x = mten_randn(trainer->mesh, MTEN_F32, shape, MTEN_PLACE(mten_replicate()), 1);
    trainer->y = mten_randn(trainer->mesh, MTEN_F32, shape, MTEN_PLACE(mten_replicate()), 2);
    return trainer->x && trainer->y;
}

static mten_tensor *mlp_loss(struct trainer *trainer) {
    int64_t width = mten_tensor_shape(trainer->x).length[1];
    mten_tensor *up = parameter(trainer, MTEN_SHAPE(width, 4 * width), 1, NOISE, false);
    mten_tensor *down = parameter(trainer, MTEN_SHAPE(4 * width, width), 0, NOISE, false);
    mten_tensor *hidden = mten_gelu_tanh(mten_matmul(trainer->x, up));
    mten_tensor *miss = mten_sub(mten_matmul_as(hidden, down, MTEN_PLACE(mten_replicate())), trainer->y);
    return mten_mean(mten_mul(miss, miss), MTEN_ALL_DIMS, false);
}

struct gpt2_size {
    int64_t vocabulary, positions, width, heads, layers, batch, tokens;
};

static const struct gpt2_size *gpt2_size(const struct trainer *trainer) {
    static const struct gpt2_size full = {50257, 1024, 768, 12, 12, 4, 64}, small = {31, 8, 8, 2, 1, 4, 5};
    return trainer->small ? &small : &full;
}

static bool gpt2_batch(struct trainer *trainer) {
    const struct gpt2_size *size = gpt2_size(trainer);
    mten_tensor *draws = mten_rand(trainer->mesh, MTEN_F64, MTEN_SHAPE(size->batch, size->tokens + 1),
                                   MTEN_PLACE(mten_shard(0)), 1);
    mten_tensor *ids = mten_cast(mten_mul_scalar(draws, mten_int(size->vocabulary)), MTEN_I64);
    trainer->x = mten_slice(ids, 1, 0, -1, 1);
    trainer->y = mten_slice(ids, 1, 1, INT64_MAX, 1);
    return trainer->x && trainer->y;
}

static mten_tensor *gpt2_norm(struct trainer *trainer, mten_tensor *x) {
    mten_shape shape = MTEN_SHAPE(gpt2_size(trainer)->width);
    mten_tensor *weight = parameter(trainer, shape, 0, ONES, true);
    return mten_layer_norm(x, weight, parameter(trainer, shape, 0, ZEROS, true), 1e-5);
}

static mten_tensor *gpt2_linear(struct trainer *trainer, mten_tensor *x, int64_t out) {
    mten_tensor *weight = parameter(trainer, MTEN_SHAPE(out, mten_tensor_shape(x).length[2]), 0, NOISE, true);
    return mten_linear_bias(x, weight, parameter(trainer, MTEN_SHAPE(out), 0, ZEROS, true), MTEN_OUT_IN);
}

static mten_tensor *gpt2_block(struct trainer *trainer, mten_tensor *x) {
    const struct gpt2_size *size = gpt2_size(trainer);
    int64_t width = size->width, heads = size->heads;
    mten_tensor *all = gpt2_linear(trainer, gpt2_norm(trainer, x), 3 * width), *qkv[3];
    all = mten_transpose(mten_reshape(all, MTEN_SHAPE(size->batch, size->tokens, 3 * heads, -1)), 1, 2);
    mten_split(all, 1, 3, (int64_t[]){heads, heads, heads}, qkv);
    mten_tensor *mixed = mten_transpose(mten_attention(qkv[0], qkv[1], qkv[2], true), 1, 2);
    x = mten_add(x, gpt2_linear(trainer, mten_reshape(mixed, mten_tensor_shape(x)), width));
    mten_tensor *hidden = mten_gelu_tanh(gpt2_linear(trainer, gpt2_norm(trainer, x), 4 * width));
    return mten_add(x, gpt2_linear(trainer, hidden, width));
}

static mten_tensor *gpt2_loss(struct trainer *trainer) {
    const struct gpt2_size *size = gpt2_size(trainer);
    mten_tensor *words = parameter(trainer, MTEN_SHAPE(size->vocabulary, size->width), 0, NOISE, true);
    mten_tensor *places = parameter(trainer, MTEN_SHAPE(size->positions, size->width), 0, NOISE, true);
    mten_tensor *x = mten_embedding(words, trainer->x);
    x = mten_add(x, mten_slice(places, 0, 0, size->tokens, 1));
    for (int layer = 0; layer < size->layers; layer++)
        x = gpt2_block(trainer, x);
    return mten_cross_entropy(mten_linear(gpt2_norm(trainer, x), words, MTEN_OUT_IN), trainer->y);
}

static bool trainer_begin(struct trainer *trainer, const struct trial *trial, mten_mesh *mesh, bool lazy) {
    *trainer = (struct trainer){.model = trial->detail,
                                .context = trial->context,
                                .mesh = mesh,
                                .small = trial->small,
                                .optimizer = mten_adamw_create(trial->context, NULL)};
    return mten_context_set_lazy(trial->context, lazy) == MTEN_OK && trainer->model->make_batch(trainer);
}

/* The optimizer keeps the parameters alive. */
static bool trainer_step(struct trainer *trainer) {
    mten_scope scope = mten_scope_begin(trainer->context);
    trainer->next_parameter = 0;
    mten_tensor *loss = trainer->model->loss(trainer);
    if (trainer->steps < CHECKED_STEPS)
        trainer->losses[trainer->steps++] = mten_tensor_keep(mten_detach(loss));
    bool ok = mten_backward(loss) == MTEN_OK &&
              mten_optimizer_step(trainer->optimizer, trainer->model->learning_rate) == MTEN_OK &&
              mten_optimizer_zero_grad(trainer->optimizer) == MTEN_OK;
    mten_scope_end(scope);
    return ok && mten_sync(trainer->context) == MTEN_OK;
}

static bool read_losses(struct trainer *trainer, double *losses) {
    while (trainer->steps < CHECKED_STEPS)
        if (!trainer_step(trainer)) return false;
    for (int step = 0; step < CHECKED_STEPS; step++) {
        mten_scalar loss;
        if (mten_tensor_item(trainer->losses[step], &loss) != MTEN_OK) return false;
        losses[step] = loss.f;
    }
    return true;
}

static bool prepare(struct trial *trial) {
    trial->state = malloc(sizeof(struct trainer));
    return trial->state && trainer_begin(trial->state, trial, trial->mesh, true);
}

static bool call(struct trial *trial) {
    return trainer_step(trial->state);
}

/* The tolerance is a thousandth of the fall in the loss. */
static bool check(struct trial *trial, double *error) {
    struct trainer *trainer = trial->state;
    double losses[CHECKED_STEPS], wanted[CHECKED_STEPS];
    if (!read_losses(trainer, losses)) return false;
    mten_optimizer_destroy(trainer->optimizer);
    if (!trainer_begin(trainer, trial, mten_mesh_parse(trial->context, "1"), false) ||
        !read_losses(trainer, wanted))
        return false;
    double tolerance = fmax(1e-3 * (wanted[0] - wanted[CHECKED_STEPS - 1]), 0);
    for (int step = 0; step < CHECKED_STEPS; step++)
        *error = bench_worse(*error, fabs(losses[step] - wanted[step]) / tolerance);
    return true;
}

static void finish(struct trial *trial) {
    struct trainer *trainer = trial->state;
    if (trainer) mten_optimizer_destroy(trainer->optimizer);
    free(trainer);
}

static const struct model mlp = {mlp_batch, mlp_loss, 1e-3}, gpt2 = {gpt2_batch, gpt2_loss, 1e-4};

const struct workload bench_mlp_step = {"mlp_step", 3, 9, prepare, call, check, finish, &mlp};
const struct workload bench_gpt2_step = {"gpt2_step", 1, 3, prepare, call, check, finish, &gpt2};
