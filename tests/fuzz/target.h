/* The fuzz targets. Each shows its input to one parser, by way of catalog_open, and reads what that accepts.
 */
#ifndef FUZZ_TARGET_H
#define FUZZ_TARGET_H

#include "base/error.h"

#include <stddef.h>

/* Inputs are text where they can be, so that a change of length does not end at the first check:
 *
 *   safetensors  a file; or, if it begins with '{', a header, a newline and the data
 *   npy          a file; or, if it begins with '{', a dict, a newline and the data
 *   manifest     a manifest without its last key, over the shards of the version 1 sample
 *   index        an index, over the files of PyTorch's sample
 *
 * Aborts if the library breaks a promise, or there is no target of that name. */
mten_status fuzz_target_run(const char *name, const char *data, size_t bytes, struct error *error);

#endif
