/* NumPy's .npy files. Both calls are collective, and all ranks get the same status. */
#ifndef MESHTEN_NPY_H
#define MESHTEN_NPY_H

#include <meshten/tensor.h>

/* Each rank reads its own box of the file, which has any byte order, and C or Fortran order. */
MTEN_API mten_tensor *mten_npy_load(mten_mesh *mesh, mten_placements placements, const char *path);

/* Replaces the file atomically. NumPy has no bf16, so such a tensor is written as f32. */
MTEN_API mten_status mten_npy_save(mten_tensor *tensor, const char *path);

#endif
