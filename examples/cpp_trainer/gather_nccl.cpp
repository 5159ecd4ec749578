/* Before, on a GPU. */
#include "gather.hpp"

#include <nccl.h>

#include <stdexcept>

Gather plain_gather(const Device &device, const Matrix &shard, Matrix &whole) {
    return [&] {
        ncclResult_t result = ncclAllGather(shard.data.get(), whole.data.get(), shard.elements(), ncclFloat,
                                            device.nccl, device.stream);
        if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
    };
}
