/* The fuzz targets. Each shows its input to one parser, and uses what that accepts. */
#ifndef FUZZ_TARGET_H
#define FUZZ_TARGET_H

#include "base/error.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition)                                                                                      \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                                  \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

/* Inputs are text where they can be, so that a change of length does not end at the first check:
 *
 *   safetensors  a file; or, if it begins with '{', a header, a newline and the data
 *   npy          a file; or, if it begins with '{', a dict, a newline and the data
 *   manifest     a manifest without its last key, over the shards of the version 1 sample
 *   index        an index, over the files of PyTorch's sample
 *   program      lines, which are parsed and not run
 *   mesh         text, such as "dp=2,tp=2"
 *   placements   text, such as "S(0),R"
 *
 * Aborts if the library breaks a promise, or there is no target of that name. */
mten_status fuzz_target_run(const char *name, const char *data, size_t bytes, struct error *error);

/* The last three. Returns false for any other target. */
bool fuzz_text_run(const char *target, const char *data, size_t bytes, mten_status *status,
                   struct error *error);

#endif
