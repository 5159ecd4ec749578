/* Single controller: rank 0 runs a sequential program, and the other ranks serve it.
 *
 * Between begin and end, rank 0 makes collective calls alone, and each is sent to the servers. It may branch
 * on what it reads. A failure that does not poison the context leaves the servers serving. Refused meanwhile,
 * with MTEN_ERROR_ARGUMENT, are calls that need memory or code on every rank: mten_from_local, mten_wrap,
 * writable views and mten_custom_shard. Tensors and custom ops that all ranks made before can be used. */
#ifndef MESHTEN_CONTROLLER_H
#define MESHTEN_CONTROLLER_H

#include <meshten/context.h>

/* Rank 0 calls the first while every other rank calls the second. They fail alike if the ranks have declared
 * different custom ops. */
MTEN_API mten_status mten_controller_begin(mten_context *context);

/* Waits for rank 0's calls with no time limit, asleep. Gives MTEN_OK when rank 0 ends the control or destroys
 * its context, and a failure if any rank's context is poisoned or rank 0 exits. */
MTEN_API mten_status mten_controller_serve(mten_context *context);

/* On rank 0. Lets the servers return, after which all ranks make collective calls together again. Only rank 0
 * has handles of the tensors made meanwhile: it may release them, or use them after another begin. */
MTEN_API mten_status mten_controller_end(mten_context *context);

#endif
