/* What the two sides of a single controller share. Both calls are collective, between context_enter and
 * context_leave. */
#ifndef PROGRAM_CONTROLLER_H
#define PROGRAM_CONTROLLER_H

#include "tensor/context.h"

/* Checks that each rank has its proper part and that they start alike. `status` is this rank's so far. */
mten_status control_meet(mten_context *context, bool serves, mten_status status);

/* Follows each order, and counts it. */
mten_status control_keep_pace(mten_context *context, int64_t *orders);

#endif
