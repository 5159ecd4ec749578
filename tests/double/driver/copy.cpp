// Driver entry points that copy and set memory. When each returns follows "API synchronization behavior" in
// NVIDIA's driver manual: a call without Async in its name does not always wait for its work.
#include "driver/entry.h"

#include <cstring>

using namespace sim;

namespace {

enum class Side { host, device, either };
enum class Mode { sync, async };

struct End {
    Range range;
    Block *block; // null for pageable memory
    bool on_device() const {
        return block && block->kind == Kind::device;
    }
};

CUresult find_end(const char *call, uint64_t address, size_t bytes, Side side, End *end) {
    *end = {{address, address + bytes}, find_block(address)};
    if (end->block && end->block->freed_by) require_access(call, end->range, nullptr);
    REQUIRE(address != 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(end->block ? end->block->holds(end->range) : side != Side::device && !is_device_address(address),
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(side != Side::host || !end->on_device(), CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

// A host that reads the target of a copy too early must not find an earlier, equal result there. The old
// bytes stay if work that is queued already may need them.
void spoil_target(const End &to) {
    const bool mapped = to.block->seen_by_kernel || (to.block->flags & CU_MEMHOSTALLOC_DEVICEMAP);
    if (!mapped && !unfinished_host_functions && !is_watched(to.range))
        poison(pointer(to.range.begin), to.range.end - to.range.begin);
}

void enqueue_copy(Stream &stream, const char *call, const End &to, const End &from) {
    const size_t bytes = to.range.end - to.range.begin;
    std::string staged; // a pageable source is read before the call returns
    if (!from.block) staged.assign(pointer(from.range.begin), bytes);
    if (to.block && !to.on_device()) spoil_target(to);
    const Op &queued =
        enqueue(stream, format("%s of %zu bytes", call, bytes), [=, staged = std::move(staged)](Op &op) {
            const char *source = from.block ? read_bytes(op, from.range.begin, bytes) : staged.data();
            memcpy(to.block ? write_bytes(op, to.range.begin, bytes) : pointer(to.range.begin), source,
                   bytes);
            return true;
        });
    for (const End &end : {to, from})
        if (end.block && !end.on_device()) watch_pinned(queued, end.range);
}

CUresult copy(const char *call, uint64_t target, Side target_side, uint64_t source, Side source_side,
              size_t bytes, Mode mode, CUstream handle) {
    ENTER_STREAM(handle);
    Context *context = nullptr;
    TRY(current_context(&context));
    if (bytes == 0) return CUDA_SUCCESS;
    End to = {}, from = {};
    TRY(find_end(call, target, bytes, target_side, &to));
    TRY(find_end(call, source, bytes, source_side, &from));
    if (to.range.overlaps(from.range))
        fault(format("overlap: %s reads and writes ", call) + describe_range(to.range));
    count(CUDA_DOUBLE_COPIES);
    count(CUDA_DOUBLE_PAGEABLE_COPIES, !to.block || !from.block);
    if (!to.on_device() || !from.on_device()) count_stream(CUDA_DOUBLE_COPY_STREAMS, stream->id);

    const bool host_to_host = !to.on_device() && !from.on_device();
    if (host_to_host || (mode == Mode::sync && !from.block)) synchronize(frontier(*stream), call);
    enqueue_copy(*stream, call, to, from);
    const bool pinned_end = !to.on_device() || (from.block && !from.on_device());
    if (host_to_host || !to.block || (mode == Mode::sync && pinned_end)) synchronize(stream->clock, call);
    return CUDA_SUCCESS;
}

template <class T>
CUresult set(const char *call, uint64_t target, T value, size_t length, Mode mode, CUstream handle) {
    ENTER_STREAM(handle);
    Context *context = nullptr;
    TRY(current_context(&context));
    if (length == 0) return CUDA_SUCCESS;
    REQUIRE(target % sizeof(T) == 0 && length <= SIZE_MAX / sizeof(T), CUDA_ERROR_INVALID_VALUE);
    const size_t bytes = length * sizeof(T);
    End to = {};
    TRY(find_end(call, target, bytes, Side::device, &to));
    count(CUDA_DOUBLE_MEMSETS);
    const Op &queued = enqueue(*stream, format("%s of %zu bytes", call, bytes), [=](Op &op) {
        std::fill_n(reinterpret_cast<T *>(write_bytes(op, target, bytes)), length, value);
        return true;
    });
    if (!to.on_device()) watch_pinned(queued, to.range);
    if (!to.on_device() && mode == Mode::sync) synchronize(stream->clock, call);
    return CUDA_SUCCESS;
}

} // namespace

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount) {
    return copy("cuMemcpy", dst, Side::either, src, Side::either, ByteCount, Mode::sync, nullptr);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
    return copy("cuMemcpyAsync", dst, Side::either, src, Side::either, ByteCount, Mode::async, hStream);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
    return copy("cuMemcpyHtoD", dstDevice, Side::device, address_of(srcHost), Side::host, ByteCount,
                Mode::sync, nullptr);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
    return copy("cuMemcpyHtoDAsync", dstDevice, Side::device, address_of(srcHost), Side::host, ByteCount,
                Mode::async, hStream);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
    return copy("cuMemcpyDtoH", address_of(dstHost), Side::host, srcDevice, Side::device, ByteCount,
                Mode::sync, nullptr);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return copy("cuMemcpyDtoHAsync", address_of(dstHost), Side::host, srcDevice, Side::device, ByteCount,
                Mode::async, hStream);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
    return copy("cuMemcpyDtoD", dstDevice, Side::device, srcDevice, Side::device, ByteCount, Mode::sync,
                nullptr);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return copy("cuMemcpyDtoDAsync", dstDevice, Side::device, srcDevice, Side::device, ByteCount, Mode::async,
                hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
    return set("cuMemsetD8", dstDevice, uc, N, Mode::sync, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr dstDevice, unsigned short us, size_t N) {
    return set("cuMemsetD16", dstDevice, us, N, Mode::sync, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned ui, size_t N) {
    return set("cuMemsetD32", dstDevice, ui, N, Mode::sync, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    return set("cuMemsetD8Async", dstDevice, uc, N, Mode::async, hStream);
}

CUresult cuMemsetD16Async(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream) {
    return set("cuMemsetD16Async", dstDevice, us, N, Mode::async, hStream);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
    return set("cuMemsetD32Async", dstDevice, ui, N, Mode::async, hStream);
}
