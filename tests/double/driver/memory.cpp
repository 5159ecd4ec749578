// Driver entry points that allocate, free and describe memory.
#include "driver/entry.h"

#include <cstring>

using namespace sim;

namespace {

size_t free_bytes(const Context &context) {
    const auto capacity = static_cast<size_t>(setting(CUDA_DOUBLE_CAPACITY));
    return capacity - std::min(capacity, context.used_bytes);
}

Block *live_block(uint64_t address) {
    Block *block = find_block(address);
    return block && !block->freed_by ? block : nullptr;
}

void count_block(const Block &block, int64_t change) {
    if (block.kind == Kind::device) {
        count(change > 0 ? CUDA_DOUBLE_DEVICE_ALLOCS : CUDA_DOUBLE_DEVICE_FREES);
        count(CUDA_DOUBLE_LIVE_DEVICE_BLOCKS, change);
        count(CUDA_DOUBLE_LIVE_DEVICE_BYTES, change * static_cast<int64_t>(block.bytes()));
    } else {
        count(change > 0 ? CUDA_DOUBLE_HOST_ALLOCS : CUDA_DOUBLE_HOST_FREES);
        count(CUDA_DOUBLE_LIVE_HOST_BLOCKS, change);
    }
}

// Every kind of free waits for the whole device first, as the real ones do.
CUresult release(uint64_t address, Kind kind, const char *call, CUresult unknown) {
    ENTER_CONTEXT();
    if (address == 0 && kind != Kind::registered) return CUDA_SUCCESS;
    Block *block = find_block(address);
    if (block && block->freed_by) fault(format("double free: %s of ", call) + describe_range(block->range));
    REQUIRE(block && block->kind == kind && block->range.begin == address, unknown);
    count(CUDA_DOUBLE_DEVICE_SYNCS);
    synchronize_context(block->context, call);
    if (kind != Kind::device && context != block->context) synchronize_context(context, call);
    if (is_watched(block->range))
        fault(format("use after free: %s while a copy on another device uses ", call) +
              describe_range(block->range));
    count_block(*block, -1);
    free_block(*block, call);
    return CUDA_SUCCESS;
}

template <class T>
CUresult store(void *out, T value) {
    return give(static_cast<T *>(out), value);
}

// With no block, each attribute has its null value.
CUresult pointer_attribute(void *data, CUpointer_attribute attribute, uint64_t address, const Block *block) {
    const bool host = block && block->kind != Kind::device;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store(data, block ? handle_of(block->context) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return store<unsigned>(data, !block ? 0 : host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return store<CUdeviceptr>(data, block ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return store<void *>(data, host ? pointer(address) : nullptr);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store<unsigned long long>(data, block ? block->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return store<unsigned>(data, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return store<int>(data, block ? block->context->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return store<CUdeviceptr>(data, block ? block->range.begin : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store<size_t>(data, block ? block->bytes() : 0);
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

} // namespace

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER_CONTEXT();
    if (free) *free = free_bytes(*context);
    if (total) *total = static_cast<size_t>(setting(CUDA_DOUBLE_CAPACITY));
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    ENTER_CONTEXT();
    REQUIRE(dptr && bytesize > 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!countdown(CUDA_DOUBLE_FAIL_ALLOC), CUDA_ERROR_OUT_OF_MEMORY);
    REQUIRE(bytesize <= free_bytes(*context), CUDA_ERROR_OUT_OF_MEMORY);
    const Block *block = allocate_block(Kind::device, context, bytesize);
    REQUIRE(block, CUDA_ERROR_OUT_OF_MEMORY);
    count_block(*block, 1);
    return give(dptr, block->range.begin);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    ENTER_CONTEXT();
    constexpr unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    constexpr size_t most_pinned_bytes = size_t{16} << 30;
    REQUIRE(pp && !(Flags & ~known), CUDA_ERROR_INVALID_VALUE);
    if (bytesize == 0) return give(pp, nullptr);
    REQUIRE(!countdown(CUDA_DOUBLE_FAIL_HOST_ALLOC) && bytesize <= most_pinned_bytes,
            CUDA_ERROR_OUT_OF_MEMORY);
    Block *block = allocate_block(Kind::pinned, context, bytesize);
    REQUIRE(block, CUDA_ERROR_OUT_OF_MEMORY);
    block->flags = Flags;
    count_block(*block, 1);
    return give(pp, pointer(block->range.begin));
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
    return cuMemHostAlloc(pp, bytesize, 0);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    ENTER_CONTEXT();
    constexpr unsigned known = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    REQUIRE(p && bytesize > 0 && !(Flags & ~known) && !is_device_address(address_of(p)),
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!countdown(CUDA_DOUBLE_FAIL_HOST_ALLOC), CUDA_ERROR_OUT_OF_MEMORY);
    Block *block = register_block(context, {address_of(p), address_of(p) + bytesize});
    REQUIRE(block, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    block->flags = Flags;
    count_block(*block, 1);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    return release(dptr, Kind::device, "cuMemFree", CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemFreeHost(void *p) {
    return release(address_of(p), Kind::pinned, "cuMemFreeHost", CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostUnregister(void *p) {
    return release(address_of(p), Kind::registered, "cuMemHostUnregister",
                   CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags) {
    ENTER_CONTEXT();
    Block *block = live_block(address_of(p));
    REQUIRE(Flags == 0 && block && block->kind != Kind::device, CUDA_ERROR_INVALID_VALUE);
    block->seen_by_kernel = true;
    return give(pdptr, address_of(p));
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr) {
    ENTER_CONTEXT();
    const Block *block = live_block(dptr);
    REQUIRE(block, CUDA_ERROR_NOT_FOUND);
    if (pbase) *pbase = block->range.begin;
    if (psize) *psize = block->bytes();
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    ENTER();
    const Block *block = live_block(ptr);
    REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || block->kind != Kind::device,
            CUDA_ERROR_INVALID_VALUE);
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
        Context *context = nullptr;
        TRY(current_context(&context));
        REQUIRE(block->kind != Kind::device || block->context == context, CUDA_ERROR_INVALID_VALUE);
    }
    return pointer_attribute(data, attribute, ptr, block);
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr ptr) {
    ENTER();
    REQUIRE(attributes && data, CUDA_ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < numAttributes; i++)
        TRY(pointer_attribute(data[i], attributes[i], ptr, live_block(ptr)));
    return CUDA_SUCCESS;
}
