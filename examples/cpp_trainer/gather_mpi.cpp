/* Before, on the CPU. */
#include "gather.hpp"

Gather plain_gather(const Device &device, const Matrix &shard, Matrix &whole) {
    return [&] {
        int count = static_cast<int>(shard.elements());
        MPI_Allgather(shard.data.get(), count, MPI_FLOAT, whole.data.get(), count, MPI_FLOAT, device.comm);
    };
}
