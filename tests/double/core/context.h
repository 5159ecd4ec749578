// Devices, their primary contexts, and each thread's stack of current contexts.
#pragma once

#include "core/base.h"

#include <cuda.h>

namespace sim {

constexpr int max_devices = 16;

struct Context {
    int device = 0;
    int retains = 0;
    unsigned flags = 0;
    uint64_t life = 0; // goes up when the last release destroys all that the context owns
    size_t used_bytes = 0;
};

// The tie of a stream, event or module to the context that it was made in.
struct Owner {
    Context *context = nullptr;
    uint64_t life = 0;

    Owner() = default;
    explicit Owner(Context *made_in) : context(made_in), life(made_in->life) {}
    bool alive() const {
        return context->life == life;
    }
};

// The object behind a handle, which must not have died with its context.
template <class T>
std::shared_ptr<T> owned(const void *handle) {
    std::shared_ptr<T> object = Handles<T>::get(handle);
    if (!object->owner.alive())
        fault(format("stale handle: %s %p died with the last release of its context", T::kind, handle));
    return object;
}

// The physical number of each device that CUDA_VISIBLE_DEVICES leaves.
std::vector<int> visible_devices();
// MIG instances differ in their UUID, and share their card's bus id.
int card_of(int physical);
Context &primary_context(int device);
std::vector<Context *> &context_stack();

void mark_initialized();
void mark_host_function_thread();
// The checks that start every driver call: without a current context, and with one.
CUresult driver_ready();
CUresult current_context(Context **context);

} // namespace sim
