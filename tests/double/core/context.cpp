// Devices, their primary contexts, and each thread's stack of current contexts.
#include "core/context.h"

#include <cstdlib>

namespace sim {
namespace {
bool initialized;
thread_local bool in_host_function;
} // namespace

std::vector<int> visible_devices() {
    const int64_t total = std::min<int64_t>(setting(CUDA_DOUBLE_DEVICES), max_devices);
    std::vector<int> devices;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !list && i < total; i++)
        devices.push_back(i);
    // As in the real driver, the list ends at its first invalid entry.
    while (list && devices.size() < max_devices) {
        char *end = nullptr;
        const long number = strtol(list, &end, 10);
        if (end == list || number < 0 || number >= total) break;
        devices.push_back(static_cast<int>(number));
        list = *end == ',' ? end + 1 : nullptr;
    }
    return devices;
}

int card_of(int physical) {
    return static_cast<int>(physical / std::max<int64_t>(setting(CUDA_DOUBLE_MIG_INSTANCES), 1));
}

Context &primary_context(int device) {
    static Context contexts[max_devices];
    contexts[device].device = device;
    return contexts[device];
}

std::vector<Context *> &context_stack() {
    // Not a thread_local vector: that would be gone by the time the main thread runs its atexit handlers.
    struct Stacks : std::map<uint64_t, std::vector<Context *>> {};
    thread_local const uint64_t thread = new_handle();
    return immortal<Stacks>()[thread];
}

void mark_initialized() {
    initialized = true;
}
void mark_host_function_thread() {
    in_host_function = true;
}

CUresult driver_ready() {
    REQUIRE(!in_host_function, CUDA_ERROR_NOT_PERMITTED);
    REQUIRE(initialized, CUDA_ERROR_NOT_INITIALIZED);
    return CUDA_SUCCESS;
}

CUresult current_context(Context **context) {
    TRY(driver_ready());
    REQUIRE(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
    *context = context_stack().back();
    REQUIRE((*context)->retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

} // namespace sim
