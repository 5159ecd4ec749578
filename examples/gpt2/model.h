/* GPT-2: its parameters and its forward pass. */
#ifndef MODEL_H
#define MODEL_H

#include <meshten/meshten.h>

enum { MOST_LAYERS = 96, MOST_PARAMETERS = 12 * MOST_LAYERS + 4 };

struct config {
    int64_t vocabulary, positions, layers, heads, width;
};

struct layer {
    mten_tensor *weight, *bias;
};

struct block {
    struct layer attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out;
};

enum { WHOLE = -1 };

/* The description of a parameter, from which weights.c makes it. */
struct parameter {
    char name[48];
    mten_tensor **tensor; /* its place in the model */
    mten_shape shape;
    int cut;             /* the dim that tensor parallelism cuts, or WHOLE */
    double mean, spread; /* of its first values */
};

/* The tensors last as long as the context. */
struct model {
    mten_context *context;
    struct config config;
    bool recompute; /* keep only each block's input for backward */

    mten_tensor *token_table, *position_table;
    struct block blocks[MOST_LAYERS];
    struct layer final_norm;

    int parameter_count;
    struct parameter parameters[MOST_PARAMETERS];
};

/* The keys and values of the tokens so far, [B, H, S, D]; growable, or NULL before the first. */
struct cache {
    mten_tensor *keys, *values;
};

/* Lists the parameters that `model->config` calls for. */
void model_describe(struct model *model);

/* From tokens[B, T] at positions[B, T] to logits[B, T, V]. `caches` is NULL, or has one for each layer. */
mten_tensor *model_forward(const struct model *model, mten_tensor *tokens, mten_tensor *positions,
                           struct cache *caches);

#endif
