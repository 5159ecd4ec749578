/* Which rank writes which box of a tensor. Pure, so all ranks come to the same answer. */
#ifndef IO_SAVE_PLAN_H
#define IO_SAVE_PLAN_H

#include "io/manifest.h"
#include "placement/layout.h"

/* Sets the shape, grid, cuts and shards of a tensor that has its dtype. Empty boxes are left out, and a
 * tensor with no elements is one piece. Of the ranks that hold a box, the one that has the least to write
 * gets it; `loads` has those bytes for each rank, and is kept up to date. The layout has no Partial. */
mten_status save_plan_tensor(const struct layout *layout, int64_t *loads, struct arena *arena,
                             struct manifest_tensor *tensor, struct error *error);

#endif
