/* Moving a tensor to another layout. All calls are collective. */
#ifndef MESHTEN_REDISTRIBUTE_H
#define MESHTEN_REDISTRIBUTE_H

#include <meshten/tensor.h>

/* The same value on any mesh of the context, on either device. Without Partial, a rank receives just the
 * elements that it lacks. */
MTEN_API mten_tensor *mten_redistribute(mten_tensor *tensor, mten_mesh *mesh, mten_placements placements);

typedef struct mten_request mten_request;

/* The same in two halves, so that other work can overlap the transfer. The request takes the value as it is
 * at the first call, and the second frees the request, also on failure. Several may be in flight. */
MTEN_API mten_request *mten_redistribute_begin(mten_tensor *tensor, mten_mesh *mesh,
                                               mten_placements placements);
MTEN_API mten_tensor *mten_redistribute_wait(mten_request *request);

#endif
