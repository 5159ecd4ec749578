/* GPT-2, written for one big device. B is the batch, T the tokens in a row, C the width, H the heads, D the
 * width of a head, and V the vocabulary.
 *
 * All that it says about parallelism is the dim along which each parameter can be cut. A failed call gives
 * NULL, which passes through the later ones. */
#include "model.h"

#include <math.h>

#define SPREAD 0.02
#define NORM_EPS 1e-5

static void describe(struct model *model, const char *prefix, const char *name, const char *part,
                     struct parameter parameter) {
    snprintf(parameter.name, sizeof parameter.name, "%s%s.%s", prefix, name, part);
    model->parameters[model->parameter_count++] = parameter;
}

static void describe_table(struct model *model, const char *name, mten_tensor **table, int64_t rows,
                           int cut) {
    describe(model, "", name, "weight",
             (struct parameter){"", table, MTEN_SHAPE(rows, model->config.width), cut, 0, SPREAD});
}

static void describe_norm(struct model *model, const char *prefix, const char *name, struct layer *norm) {
    mten_shape shape = MTEN_SHAPE(model->config.width);
    describe(model, prefix, name, "weight", (struct parameter){"", &norm->weight, shape, WHOLE, 1, 0});
    describe(model, prefix, name, "bias", (struct parameter){"", &norm->bias, shape, WHOLE, 0, 0});
}

/* A layer that widens the stream is cut by its outputs. The one that leads back is cut by its inputs, so that
 * nothing passes between ranks from the one to the other. */
static void describe_pair(struct model *model, const char *prefix, const char *in_name, struct layer *in,
                          int64_t outputs, const char *out_name, struct layer *out, int64_t inputs) {
    int64_t C = model->config.width;
    double damped = SPREAD / sqrt(2.0 * (double)model->config.layers); /* that many add to the stream */
    describe(model, prefix, in_name, "weight",
             (struct parameter){"", &in->weight, MTEN_SHAPE(C, outputs), 1, 0, SPREAD});
    describe(model, prefix, in_name, "bias", (struct parameter){"", &in->bias, MTEN_SHAPE(outputs), 0, 0, 0});
    describe(model, prefix, out_name, "weight",
             (struct parameter){"", &out->weight, MTEN_SHAPE(inputs, C), 0, 0, damped});
    describe(model, prefix, out_name, "bias", (struct parameter){"", &out->bias, MTEN_SHAPE(C), WHOLE, 0, 0});
}

void model_describe(struct model *model) {
    int64_t C = model->config.width;
    describe_table(model, "wte", &model->token_table, model->config.vocabulary, 0);
    describe_table(model, "wpe", &model->position_table, model->config.positions, WHOLE);
    for (int i = 0; i < model->config.layers; i++) {
        struct block *block = &model->blocks[i];
        char prefix[16];
        snprintf(prefix, sizeof prefix, "h.%d.", i);
        describe_norm(model, prefix, "ln_1", &block->attention_norm);
        describe_pair(model, prefix, "attn.qkv", &block->qkv, 3 * C, "attn.c_proj", &block->attention_out, C);
        describe_norm(model, prefix, "ln_2", &block->mlp_norm);
        describe_pair(model, prefix, "mlp.c_fc", &block->mlp_in, 4 * C, "mlp.c_proj", &block->mlp_out, 4 * C);
    }
    describe_norm(model, "", "ln_f", &model->final_norm);
}

static mten_tensor *norm(mten_tensor *x, struct layer layer) {
    return mten_layer_norm(x, layer.weight, layer.bias, NORM_EPS);
}

static mten_tensor *linear(mten_tensor *x, struct layer layer) {
    return mten_linear_bias(x, layer.weight, layer.bias, MTEN_IN_OUT);
}

/* Appends to a cache along the tokens, and gives all that it then holds. */
static mten_tensor *remember(mten_tensor **cache, mten_tensor *latest) {
    if (*cache) return mten_push(*cache, latest) == MTEN_OK ? *cache : NULL;
    return *cache = mten_tensor_retain(mten_growable(latest, 2, NULL));
}

/* The outputs of `qkv` are ordered by head, each with its query, key and value. */
static mten_tensor *attend(const struct config *config, const struct block *block, mten_tensor *x,
                           struct cache *cache) {
    mten_shape shape = mten_tensor_shape(x);
    int64_t B = shape.length[0], T = shape.length[1], H = config->heads, D = config->width / H;
    mten_tensor *heads = mten_reshape(linear(x, block->qkv), MTEN_SHAPE(B, T, H, 3 * D));
    mten_tensor *qkv[3]; /* [B, H, T, D] each */
    mten_split(mten_transpose(heads, 1, 2), -1, 3, (int64_t[]){D, D, D}, qkv);
    mten_tensor *keys = cache ? remember(&cache->keys, qkv[1]) : qkv[1];
    mten_tensor *values = cache ? remember(&cache->values, qkv[2]) : qkv[2];
    mten_tensor *mixed = mten_attention(qkv[0], keys, values, true);
    return linear(mten_reshape(mten_transpose(mixed, 1, 2), shape), block->attention_out);
}

/* x is the residual stream, [B, T, C]. The scope frees all that backward does not need. */
static mten_tensor *run_block(const struct model *model, const struct block *block, mten_tensor *x,
                              struct cache *cache) {
    mten_scope scope = mten_scope_begin(model->context);
    if (model->recompute) mten_recompute_begin(model->context);
    x = mten_add(x, attend(&model->config, block, norm(x, block->attention_norm), cache));
    x = mten_add(x, linear(mten_gelu_tanh(linear(norm(x, block->mlp_norm), block->mlp_in)), block->mlp_out));
    if (model->recompute) mten_recompute_end(model->context);
    mten_tensor_keep(x);
    mten_scope_end(scope);
    return x;
}

mten_tensor *model_forward(const struct model *model, mten_tensor *tokens, mten_tensor *positions,
                           struct cache *caches) {
    mten_tensor *words = mten_embedding(model->token_table, tokens);
    mten_tensor *x = mten_add(words, mten_embedding(model->position_table, positions));
    for (int i = 0; i < model->config.layers; i++)
        x = run_block(model, &model->blocks[i], x, caches ? &caches[i] : NULL);
    return mten_linear(norm(x, model->final_norm), model->token_table, MTEN_OUT_IN);
}
