/* After, on either device. meshten adopts the trainer's communicators, stream and buffers. */
#include "gather.hpp"

#include <meshten/mpi.hpp>

Gather meshten_gather(const Device &device, const Matrix &shard, Matrix &whole) {
    meshten::ContextOptions options;
    options.device = device.stream ? MTEN_DEVICE_CUDA : MTEN_DEVICE_CPU;
    options.cuda_stream = device.stream;
    options.nccl_comm = device.nccl;
    auto context = std::make_shared<meshten::Context>(meshten::create_context(device.comm, options));

    /* One tensor in two layouts: cut by rows, and replicated. */
    meshten::Mesh mesh(*context, "fsdp=-1");
    meshten::Shape shape{whole.rows, whole.columns};
    meshten::Tensor from = meshten::wrap(mesh, shape, "S(0)", shard.data.get(), shard.elements());
    meshten::Tensor to = meshten::wrap(mesh, shape, "R", whole.data.get(), whole.elements());

    return [context, from, to]() mutable { to.copy_(from); };
}
