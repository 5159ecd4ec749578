// How the stand-in driver's entry points begin: each takes the lock and finds what the call works on.
#pragma once

#include "core/memory.h"

#define ENTER()                                                                                              \
    const sim::Lock lock;                                                                                    \
    TRY(sim::driver_ready())

// Declares `context`, the current one.
#define ENTER_CONTEXT()                                                                                      \
    const sim::Lock lock;                                                                                    \
    sim::Context *context = nullptr;                                                                         \
    TRY(sim::current_context(&context))

// Declares `stream`.
#define ENTER_STREAM(handle)                                                                                 \
    const sim::Lock lock;                                                                                    \
    std::shared_ptr<sim::Stream> stream;                                                                     \
    TRY(sim::find_stream(handle, &stream))

namespace sim {

inline CUcontext handle_of(Context *context) {
    return reinterpret_cast<CUcontext>(context);
}

template <class Out, class Value>
CUresult give(Out *out, Value value) {
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    *out = static_cast<Out>(value);
    return CUDA_SUCCESS;
}

constexpr int least_priority = 0, greatest_priority = -5;
constexpr int threads_per_sm = 2048, blocks_per_sm = 32;

// Host functions that are queued or running. They may touch pinned memory in ways that nothing records.
inline int unfinished_host_functions;

} // namespace sim
