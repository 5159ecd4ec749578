// Checks and records each load and store of a running kernel. The compiler puts a call to this file before
// every one. Built without sanitizers: it is the hot path, and it runs on the kernel threads' own stacks.
#include "core/kernel.h"

#include <cstring>

extern "C" {
alignas(1024) char cuda_double_dynamic_shared[sim::max_shared_bytes];
}

namespace sim {
namespace {

// One page of a block that the kernel has touched, with a bit for each byte read and each byte written.
constexpr uint64_t page_bytes = 4096, page_words = page_bytes / 64;
struct Page {
    Range valid;
    uint64_t bits[2][page_words];
};

// Registered blocks can share a page, so pages go by their first valid address.
struct Pages : std::map<uint64_t, Page> {};

// Large, because each thread of a grid-stride loop sweeps the whole of an array.
constexpr size_t cache_size = 1 << 16;
Page *cache[cache_size];

Op *op;
const Launch *launch;
Range stacks;

bool within(Range outer, uint64_t address, size_t bytes) {
    return address >= outer.begin && address < outer.end && bytes <= outer.end - address;
}

Range span(const void *data, size_t bytes) {
    return {address_of(data), address_of(data) + bytes};
}

void mark(Page &page, uint64_t address, size_t bytes, bool write) {
    for (uint64_t at = address % page_bytes, end = at + bytes; at < end;) {
        const uint64_t run = std::min(end - at, 64 - at % 64);
        page.bits[write][at / 64] |= ~uint64_t{0} >> (64 - run) << (at % 64);
        at += run;
    }
}

bool is_private(uint64_t address, size_t bytes) {
    return within(stacks, address, bytes) || within(launch->code->mapped, address, bytes) ||
           within(span(cuda_double_dynamic_shared, launch->dynamic_bytes), address, bytes) ||
           within(span(launch->storage.data(), launch->storage.size() * sizeof(Launch::Line)), address,
                  bytes);
}

[[noreturn]] void refuse(Range range, bool write, const void *caller) {
    const bool shared = range.overlaps(span(cuda_double_dynamic_shared, max_shared_bytes));
    kernel_fault((shared ? "beyond the dynamic shared memory" : access_error(range, op->context)) +
                     (write ? ": a write to " : ": a read of ") + describe_range(range),
                 caller);
}

__attribute__((noinline)) void access_slowly(uint64_t address, size_t bytes, bool write, const void *caller) {
    if (bytes == 0 || is_private(address, bytes)) return;
    const Range range = {address, address + bytes};
    Block *block = find_block(address);
    if (!block || !access_error(range, op->context).empty()) refuse(range, write, caller);
    open_block(*block);
    block->seen_by_kernel = true;
    while (address < range.end) {
        const uint64_t start = address / page_bytes * page_bytes;
        const Range valid = {std::max(start, block->range.begin),
                             std::min(start + page_bytes, block->range.end)};
        Page &page = immortal<Pages>()[valid.begin];
        page.valid = valid;
        cache[address / page_bytes % cache_size] = &page;
        const uint64_t end = std::min(range.end, valid.end);
        mark(page, address, end - address, write);
        address = end;
    }
}

inline void access(const void *data, size_t bytes, bool write, const void *caller) {
    const uint64_t address = address_of(data);
    if (within(stacks, address, bytes)) return;
    Page *page = cache[address / page_bytes % cache_size];
    if (page && within(page->valid, address, bytes))
        mark(*page, address, bytes, write);
    else
        access_slowly(address, bytes, write, caller);
}

void append_ranges(const Page &page, bool write, std::vector<Range> &ranges) {
    const uint64_t start = page.valid.begin / page_bytes * page_bytes;
    for (uint64_t word = 0; word < page_words; word++) {
        for (uint64_t bits = page.bits[write][word]; bits;) {
            const auto first = static_cast<uint64_t>(__builtin_ctzll(bits));
            const uint64_t above = bits + (uint64_t{1} << first); // the carry runs through the lowest ones
            const uint64_t last = above ? static_cast<uint64_t>(__builtin_ctzll(above)) : 64;
            const Range range = {start + word * 64 + first, start + word * 64 + last};
            if (!ranges.empty() && ranges.back().end == range.begin)
                ranges.back().end = range.end;
            else
                ranges.push_back(range);
            bits &= above;
        }
    }
}

} // namespace

void begin_accesses(Op &running, const Launch &launched, Range thread_stacks) {
    op = &running;
    launch = &launched;
    stacks = thread_stacks;
}

void end_accesses() {
    for (const auto &[first, page] : immortal<Pages>()) {
        append_ranges(page, false, op->reads);
        append_ranges(page, true, op->writes);
        cache[first / page_bytes % cache_size] = nullptr;
    }
    immortal<Pages>().clear();
}

void poison_shared() {
    const Range shared = launch->code->shared;
    if (launch->kernel->shared_bytes) poison(pointer(shared.begin), shared.end - shared.begin);
    poison(cuda_double_dynamic_shared, launch->dynamic_bytes);
}

void kernel_fault(const std::string &what, const void *return_address) {
    const Dim3 thread = cuda_double_thread, block = cuda_double_block;
    fault(what + "\n  in " + op->describe() +
          format(", thread (%u, %u, %u) of block (%u, %u, %u)", thread.x, thread.y, thread.z, block.x,
                 block.y, block.z) +
          (return_address ? launch->code->source_line(return_address) : ""));
}

} // namespace sim

// The shim points the names that the compiler's instrumentation calls at these.
#define CALLER __builtin_return_address(0)
#define HOOK(name, bytes, write)                                                                             \
    void name(const void *data) {                                                                            \
        sim::access(data, bytes, write, CALLER);                                                             \
    }

extern "C" {
HOOK(cuda_double_read1, 1, false)
HOOK(cuda_double_read2, 2, false)
HOOK(cuda_double_read4, 4, false)
HOOK(cuda_double_read8, 8, false)
HOOK(cuda_double_read16, 16, false)
HOOK(cuda_double_write1, 1, true)
HOOK(cuda_double_write2, 2, true)
HOOK(cuda_double_write4, 4, true)
HOOK(cuda_double_write8, 8, true)
HOOK(cuda_double_write16, 16, true)
void cuda_double_read_range(const void *data, size_t bytes) {
    sim::access(data, bytes, false, CALLER);
}
void cuda_double_write_range(const void *data, size_t bytes) {
    sim::access(data, bytes, true, CALLER);
}

void *cuda_double_memcpy(void *to, const void *from, size_t bytes) {
    sim::access(from, bytes, false, CALLER);
    sim::access(to, bytes, true, CALLER);
    return memmove(to, from, bytes);
}

void *cuda_double_memset(void *to, int value, size_t bytes) {
    sim::access(to, bytes, true, CALLER);
    return memset(to, value, bytes);
}

void cuda_double_init() {}
void cuda_double_misaligned(const void *, const void *data) {
    sim::kernel_fault(sim::format("misaligned access at %p", data), CALLER);
}
void cuda_double_bad_index(const void *, int64_t index) {
    sim::kernel_fault(sim::format("array index %ld is out of bounds", index), CALLER);
}
void cuda_double_bad_division() {
    sim::kernel_fault("integer division by zero", CALLER);
}
void cuda_double_trap() {
    sim::kernel_fault("trap", CALLER);
}
}
