/* The command line of gpt2. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <meshten/dtype.h>

/* Of any size or count, so that products of them cannot overflow. */
enum { MOST_COUNT = 1 << 30 };

/* Text that was not given is NULL. options_help explains the fields. */
struct options {
    const char *data, *model, *resume, *save, *prompt, *dump, *mesh;
    bool zero3, sequence_parallel, lazy, recompute, traffic, help;
    int64_t layers, heads, width;
    int64_t steps, batch, sequence, micro_batches, warmup, save_every, sample, seed, budget_bytes;
    double learning_rate, temperature;
    mten_dtype dtype;
    mten_device device;
    char complaint[256]; /* why options_parse gave false */
};

extern const char options_help[];

bool options_parse(int argc, char **argv, struct options *options);

/* The seed for one use of random numbers. */
static inline uint64_t random_seed(const struct options *options, int64_t use) {
    return (uint64_t)options->seed << 32 | (uint64_t)use;
}

#endif
