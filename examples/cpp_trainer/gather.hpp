/* The all-gather that brings a layer's weight together, as the trainer had it and with meshten. */
#ifndef GATHER_HPP
#define GATHER_HPP

#include "device.hpp"

#include <functional>

/* Each call fills `whole` with all ranks' shards, in the order of the device's stream. The device and the two
 * matrices outlive it. */
using Gather = std::function<void()>;

Gather plain_gather(const Device &device, const Matrix &shard, Matrix &whole);
Gather meshten_gather(const Device &device, const Matrix &shard, Matrix &whole);

#endif
