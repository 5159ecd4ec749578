/* Sampling, a token at a time. The model sees each token once, since the keys and values of the earlier ones
 * are in growable tensors. */
#include "sample.h"

#include "job.h"
#include "vocabulary.h"

struct window {
    int64_t first, end; /* the tokens of the text that are in the caches */
    struct cache caches[MOST_LAYERS];
};

static void restart(struct window *window, int64_t first) {
    for (int i = 0; i < MOST_LAYERS; i++) {
        mten_tensor_release(window->caches[i].keys);
        mten_tensor_release(window->caches[i].values);
    }
    *window = (struct window){.first = first, .end = first};
}

/* The logits[1, 1, V] of the token that follows the text. A text that outgrows the model's positions is taken
 * up again from its last half window. */
static mten_tensor *predict(const struct model *model, const struct sharding *sharding, mten_tensor *text,
                            struct window *window) {
    int64_t length = mten_tensor_shape(text).length[1], room = model->config.positions;
    if (length - window->first > room) restart(window, length - (room + 1) / 2);
    mten_tensor *positions =
        mten_arange(sharding->mesh, MTEN_I32, place_whole(sharding), mten_int(window->end - window->first),
                    mten_int(length - window->first), mten_int(1));
    mten_tensor *unseen = mten_slice(text, 1, window->end, length, 1);
    window->end = length;
    return mten_slice(model_forward(model, unseen, positions, window->caches), 1, -1, INT64_MAX, 1);
}

/* The largest logit, after adding Gumbel noise, is a draw from their softmax. The logits stay where they are.
 */
static mten_tensor *choose(mten_tensor *logits, const struct sharding *sharding, double temperature,
                           uint64_t seed) {
    logits = mten_cast(logits, MTEN_F32);
    if (temperature > 0) {
        mten_tensor *uniform =
            mten_rand(sharding->mesh, MTEN_F32, mten_tensor_shape(logits), place_whole(sharding), seed);
        mten_tensor *noise = mten_log(mten_neg(mten_log(uniform)));
        logits = mten_sub(logits, mten_mul_scalar(noise, mten_float(temperature)));
    }
    return mten_argmax(logits, -1, false);
}

static bool print_token(mten_context *context, const struct vocabulary *vocabulary, mten_tensor *text,
                        int64_t index) {
    mten_scalar token;
    mten_tensor *one = mten_slice(text, 1, index, index + 1, 1);
    mten_status status = mten_tensor_item(one, &token);
    mten_tensor_release(one);
    if (status == MTEN_OK && mten_context_rank(context) == 0) vocabulary_print(vocabulary, token.i, stdout);
    fflush(stdout);
    return status == MTEN_OK;
}

static bool write_text(const struct model *model, const struct sharding *sharding,
                       const struct options *options, const struct vocabulary *vocabulary,
                       mten_tensor *text) {
    int64_t given = mten_tensor_shape(text).length[1];
    struct window window = {0};
    bool going = text != NULL;
    for (int64_t i = 0; going && i < given + options->sample; i++) {
        if (i >= given) {
            mten_scope scope = mten_scope_begin(model->context);
            mten_tensor *logits = predict(model, sharding, text, &window);
            uint64_t seed = random_seed(options, MOST_PARAMETERS + i);
            going = mten_push(text, choose(logits, sharding, options->temperature, seed)) == MTEN_OK;
            mten_scope_end(scope);
        }
        going =
            going && mten_sync(model->context) == MTEN_OK && print_token(model->context, vocabulary, text, i);
    }
    restart(&window, 0);
    say(model->context, "\n");
    return going || fail_in_library(model->context);
}

mten_tensor *sample(const struct model *model, const struct sharding *sharding, const struct options *options,
                    mten_tensor *prompt) {
    struct vocabulary vocabulary = {0};
    mten_tensor *text = mten_growable(prompt, 1, NULL);
    bool written = (!options->model || vocabulary_read(model->context, options->model, &vocabulary)) &&
                   write_text(model, sharding, options, &vocabulary, text);
    vocabulary_free(&vocabulary);
    return written ? text : NULL;
}
