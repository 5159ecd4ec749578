/* Layer norm and RMS norm, a row at a time. */
#include "kernels/cpu/fused.h"

#include <math.h>

/* The workspace is rows of reals. */
enum { ROOM_X, ROOM_WEIGHT, ROOM_THIRD, ROOM_PRODUCTS, ROOM_COUNT };

struct row_norm {
    const struct vectors *vectors;
    const struct fused_call *call;
    int64_t width;
    char *room[ROOM_COUNT];
    const char *weight;
    double mean, scale; /* of the last row */
};

static int64_t workspace_bytes(const struct vectors *vectors, const struct fused_call *call) {
    return ROOM_COUNT * call->in[0].width * vectors->real_bytes;
}

static struct row_norm begin(const struct vectors *vectors, const struct fused_call *call, char *workspace) {
    struct row_norm norm = {.vectors = vectors, .call = call, .width = call->in[0].width};
    for (int i = 0; i < ROOM_COUNT; i++)
        norm.room[i] = workspace + i * norm.width * vectors->real_bytes;
    norm.weight = vector_load(vectors, norm.width, call->in[1].data, norm.room[ROOM_WEIGHT]);
    return norm;
}

/* Gives (x - mean) * scale, in ROOM_X. */
static char *normalize(struct row_norm *norm, int64_t row) {
    const struct vectors *vectors = norm->vectors;
    int64_t width = norm->width;
    char *normal = norm->room[ROOM_X];
    const char *x = vector_load(vectors, width, stored_row(vectors, &norm->call->in[0], row), normal);
    if (norm->call->options.centered) {
        norm->mean = vector_sum(vectors, width, x) / (double)width;
        vector_apply_scalar(vectors, MAP_SUB, width, normal, x, norm->mean);
        x = normal;
    }
    double variance = vector_dot(vectors, width, x, x, norm->room[ROOM_PRODUCTS]) / (double)width;
    norm->scale = 1 / sqrt(variance + norm->call->eps);
    vector_apply_scalar(vectors, MAP_MUL, width, normal, x, norm->scale);
    return normal;
}

static void forward(const struct vectors *vectors, const struct fused_call *call, char *workspace) {
    int64_t width = call->in[0].width;
    if (width == 0) return;
    struct row_norm norm = begin(vectors, call, workspace);
    const char *bias =
        call->options.centered ? vector_load(vectors, width, call->in[2].data, norm.room[ROOM_THIRD]) : NULL;
    for (int64_t row = 0; row < call->in[0].rows; row++) {
        char *y = normalize(&norm, row);
        vector_apply(vectors, MAP_MUL, width, y, y, norm.weight);
        if (bias) vector_apply(vectors, MAP_ADD, width, y, y, bias);
        vector_store(vectors, width, stored_row(vectors, &call->out[0], row), y);
    }
}

/* With g = gradient * weight, the result is (g - mean(g) - normal * mean(g * normal)) * scale. */
static void backward(const struct vectors *vectors, const struct fused_call *call, char *workspace) {
    int64_t width = call->in[0].width;
    if (width == 0) return;
    struct row_norm norm = begin(vectors, call, workspace);
    char *g = norm.room[ROOM_THIRD];
    for (int64_t row = 0; row < call->in[0].rows; row++) {
        char *normal = normalize(&norm, row);
        vector_apply(vectors, MAP_MUL, width, g,
                     vector_load(vectors, width, stored_row(vectors, &call->in[2], row), g), norm.weight);
        double along = vector_dot(vectors, width, g, normal, norm.room[ROOM_PRODUCTS]) / (double)width;
        if (call->options.centered)
            vector_apply_scalar(vectors, MAP_SUB, width, g, g, vector_sum(vectors, width, g) / (double)width);
        vector_apply_scalar(vectors, MAP_MUL, width, normal, normal, along);
        vector_apply(vectors, MAP_SUB, width, g, g, normal);
        vector_apply_scalar(vectors, MAP_MUL, width, g, g, norm.scale);
        vector_store(vectors, width, stored_row(vectors, &call->out[0], row), g);
        vector_set(vectors, call->out[1].data, row, norm.mean);
        vector_set(vectors, call->out[2].data, row, norm.scale);
    }
}

const struct cpu_fused_kernel cpu_norm = {workspace_bytes, forward};
const struct cpu_fused_kernel cpu_norm_backward = {workspace_bytes, backward};
