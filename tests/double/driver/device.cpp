// Driver entry points for start-up, errors, devices and contexts.
#include "core/kernel.h"
#include "driver/entry.h"

#include <cstdio>
#include <cstring>

using namespace sim;

#define ENTER_DEVICE(device)                                                                                 \
    ENTER();                                                                                                 \
    REQUIRE(static_cast<size_t>(device) < visible_devices().size(), CUDA_ERROR_INVALID_DEVICE)

namespace {

int physical(CUdevice device) {
    return visible_devices()[static_cast<size_t>(device)];
}

CUresult give_text(char *out, int room, const std::string &text) {
    REQUIRE(out && room > 0, CUDA_ERROR_INVALID_VALUE);
    snprintf(out, static_cast<size_t>(room), "%s", text.c_str());
    return CUDA_SUCCESS;
}

// Anything not listed is a feature that these devices lack.
int64_t attribute_of(CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return max_block_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return default_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return max_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return setting(CUDA_DOUBLE_SM_COUNT);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return threads_per_sm;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return blocks_per_sm;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return setting(CUDA_DOUBLE_ARCH) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return setting(CUDA_DOUBLE_ARCH) % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card_of(physical(device)) + 1;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 64;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT: return 2;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: return 1;
    default: return 0;
    }
}

Context *context_of(CUcontext handle) {
    for (int device = 0; device < max_devices; device++)
        if (handle_of(&primary_context(device)) == handle) return &primary_context(device);
    return nullptr;
}

// What leaked stays in the live counters, where a test can find it.
void destroy_context(Context &context, const char *call) {
    synchronize_context(&context, call);
    free_blocks_of(&context);
    context.life++;
}

} // namespace

CUresult cuGetErrorName(CUresult error, const char **pStr) {
#define RESULT(name)                                                                                         \
    if (error == (name)) return give(pStr, #name);
#include "driver_results.inc"
    give(pStr, nullptr);
    return CUDA_ERROR_INVALID_VALUE;
}

// The real texts are not documented. These are the names in plain letters: "out of memory".
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    struct Texts : std::map<CUresult, std::string> {};
    TRY(cuGetErrorName(error, pStr));
    const Lock lock;
    std::string &text = immortal<Texts>()[error];
    if (text.empty()) {
        text = error == CUDA_SUCCESS ? "no error" : *pStr + strlen("CUDA_ERROR_");
        for (char &letter : text)
            letter = letter == '_' ? ' ' : static_cast<char>(tolower(letter));
    }
    return give(pStr, text.c_str());
}

CUresult cuDriverGetVersion(int *driverVersion) {
    const Lock lock;
    return give(driverVersion, setting(CUDA_DOUBLE_DRIVER_VERSION));
}

CUresult cuInit(unsigned Flags) {
    const Lock lock;
    REQUIRE(Flags == 0, CUDA_ERROR_INVALID_VALUE);
    TRY(static_cast<CUresult>(setting(CUDA_DOUBLE_INIT_ERROR)));
    REQUIRE(!visible_devices().empty(), CUDA_ERROR_NO_DEVICE);
    mark_initialized();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    return give(count, visible_devices().size());
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER_DEVICE(ordinal);
    return give(device, ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    ENTER_DEVICE(dev);
    return give_text(name, len, "CUDA test double");
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
    ENTER_DEVICE(dev);
    CUuuid value = {"cuda-double-gpu"};
    value.bytes[15] = static_cast<char>(physical(dev));
    return give(uuid, value);
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    ENTER_DEVICE(dev);
    return give_text(pciBusId, len, format("0000:%02X:00.0", card_of(physical(dev)) + 1));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    ENTER_DEVICE(dev);
    return give(bytes, setting(CUDA_DOUBLE_CAPACITY));
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    ENTER_DEVICE(dev);
    REQUIRE(attrib > 0 && attrib < CU_DEVICE_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE);
    return give(pi, attribute_of(attrib, dev));
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev) {
    ENTER_DEVICE(std::max<unsigned>(static_cast<unsigned>(dev), static_cast<unsigned>(peerDev)));
    return give(canAccessPeer, 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    ENTER_DEVICE(dev);
    TRY(give(pctx, handle_of(&primary_context(dev))));
    primary_context(dev).retains++;
    count(CUDA_DOUBLE_LIVE_CONTEXTS);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    ENTER_DEVICE(dev);
    Context &context = primary_context(dev);
    REQUIRE(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT);
    count(CUDA_DOUBLE_LIVE_CONTEXTS, -1);
    if (context.retains == 1) destroy_context(context, "cuDevicePrimaryCtxRelease");
    context.retains--;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev) {
    ENTER_DEVICE(dev);
    destroy_context(primary_context(dev), "cuDevicePrimaryCtxReset");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned flags) {
    ENTER_DEVICE(dev);
    REQUIRE(!(flags & ~static_cast<unsigned>(CU_CTX_FLAGS_MASK)), CUDA_ERROR_INVALID_VALUE);
    primary_context(dev).flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active) {
    ENTER_DEVICE(dev);
    TRY(give(flags, primary_context(dev).flags));
    return give(active, primary_context(dev).retains > 0);
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    ENTER();
    REQUIRE(context_of(ctx), CUDA_ERROR_INVALID_CONTEXT);
    context_stack().push_back(context_of(ctx));
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    ENTER();
    REQUIRE(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (pctx) *pctx = handle_of(context_stack().back());
    context_stack().pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    ENTER();
    REQUIRE(!ctx || context_of(ctx), CUDA_ERROR_INVALID_CONTEXT);
    if (!context_stack().empty()) context_stack().pop_back();
    if (ctx) context_stack().push_back(context_of(ctx));
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    ENTER();
    return give(pctx, context_stack().empty() ? nullptr : handle_of(context_stack().back()));
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER_CONTEXT();
    return give(device, context->device);
}

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER_CONTEXT();
    return give(flags, context->flags);
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    ENTER_CONTEXT();
    if (leastPriority) *leastPriority = least_priority;
    if (greatestPriority) *greatestPriority = greatest_priority;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    ENTER_CONTEXT();
    count(CUDA_DOUBLE_DEVICE_SYNCS);
    synchronize_context(context, "cuCtxSynchronize");
    return CUDA_SUCCESS;
}

// The real NVRTC asks whichever driver is loaded for its private tables, and crashes if this call is missing.
CUresult cuGetExportTable(const void **, const CUuuid *) {
    return CUDA_ERROR_NOT_SUPPORTED;
}
