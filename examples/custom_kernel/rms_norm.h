/* RMS normalisation as a sharded op. Each row of x is scaled to a root mean square of 1, and then weighted:
 *
 *     y[i,j] = x[i,j] / sqrt(mean(x[i,:]^2) + epsilon) * weight[j] */
#ifndef RMS_NORM_H
#define RMS_NORM_H

#include <meshten/meshten.h>

/* Collective. Makes the op for a mesh with one axis; once is enough for any number of calls. */
mten_custom *rms_norm_declare(mten_mesh *mesh);

/* Collective. x is f32[rows,columns] and weight is f32[columns], in any layouts. NULL on failure. */
mten_tensor *rms_norm(mten_custom *op, mten_tensor *x, mten_tensor *weight, float epsilon);

#endif
