/* For programs that run CUDA work of their own. Not included by meshten.h. */
#ifndef MESHTEN_CUDA_H
#define MESHTEN_CUDA_H

#include <meshten/context.h>

/* Local. The stream that the context computes on, as a cudaStream_t or CUstream; NULL on the CPU. Work on
 * wrapped or acquired device memory belongs on it. */
MTEN_API struct CUstream_st *mten_context_cuda_stream(const mten_context *context);

/* Local. The number of this rank's GPU, or -1 on the CPU. */
MTEN_API int mten_context_gpu(const mten_context *context);

#endif
