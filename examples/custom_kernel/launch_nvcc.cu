/* The usual way to launch a kernel: compiled by nvcc, and started through the CUDA runtime. */
#include "kernel.cu"
#include "local.h"

/* The library has made this rank's GPU current. It orders the stream's work after whatever made the inputs
 * and before whatever reads the output, so launch there and do not wait. */
int rms_norm_cuda(const mten_kernel_call *call) {
    struct local local = local_of(call);
    if (local.rows == 0) return 0; /* CUDA refuses an empty grid */

    rms_norm_kernel<<<blocks_for(local.rows), dim3(WARP_THREADS, BLOCK_ROWS), 0, call->stream>>>(
        local.y, local.x, local.weight, local.rows, local.columns, local.epsilon);

    cudaError_t error = cudaGetLastError();
    if (error != cudaSuccess) snprintf(call->message, call->message_bytes, "%s", cudaGetErrorString(error));
    return error;
}
