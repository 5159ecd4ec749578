/* Where the weights come from and go to: random numbers, Hugging Face's files, and checkpoints. */
#ifndef WEIGHTS_H
#define WEIGHTS_H

#include "sharding.h"

/* All that a checkpoint holds. */
struct training {
    struct model model;
    mten_optimizer *optimizer;
    int64_t step; /* how many are done */
};

/* Makes the model and its optimizer: as --resume left them, else from --model, else at random. */
bool training_start(mten_context *context, const struct options *options, const struct sharding *sharding,
                    struct training *training);

bool training_save(const struct training *training, const char *path);

#endif
