/* Writing text with the model. */
#ifndef SAMPLE_H
#define SAMPLE_H

#include "sharding.h"

/* Prints the prompt, i32[1, T], and --sample more tokens. Gives them all, or NULL after reporting why.
 * Gradients should be off. */
mten_tensor *sample(const struct model *model, const struct sharding *sharding, const struct options *options,
                    mten_tensor *prompt);

#endif
