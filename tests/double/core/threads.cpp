// Runs a kernel's blocks, and each block's threads, in a seeded random order. A thread is a fiber that runs
// until it ends or must wait for others. Built without sanitizers, which do not follow the change of stack.
#include "core/kernel.h"

#include <sys/mman.h>

#include <numeric>

extern "C" {
sim::Dim3 cuda_double_thread, cuda_double_block, cuda_double_block_dim, cuda_double_grid_dim;
// Both save the caller's registers and store its stack pointer. One resumes a saved fiber, the other calls
// `entry`, which never returns, on an empty stack.
void cuda_double_switch(void **save, void *resume);
void cuda_double_start(void **save, void *stack_top, void (*entry)());
}

asm(R"(
    .macro cuda_double_save
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .endm
    .pushsection .text
cuda_double_switch:
    cuda_double_save
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
cuda_double_start:
    cuda_double_save
    xor %ebp, %ebp
    call *%rdx
    .popsection
)");

namespace sim {
namespace {

constexpr unsigned warp_size = 32;
constexpr size_t stack_bytes = (256 << 10) + 4096; // the odd page spreads the stacks over the cache

struct Thread {
    Dim3 index;
    void *stack_pointer; // null until it first waits
    // What it brings to a warp operation, and what it takes away.
    uint32_t mask, source, ballot;
    uint64_t value, result;
};

struct Warp {
    uint32_t alive, waiting;
};

struct Barrier {
    unsigned waiting[max_block_threads];
    unsigned count, votes, last_votes;
    int line;
};

char *stacks;
unsigned stacks_used, stacks_guarded;
void *scheduler;

const KernelInfo *kernel;
void **arguments;
Random random;
Thread threads[max_block_threads];
Warp warps[max_block_threads / warp_size];
Barrier barrier;
unsigned ready[max_block_threads];
unsigned ready_count, alive_count, current;

void release_barrier() {
    if (barrier.count == 0 || barrier.count < alive_count) return;
    std::copy_n(barrier.waiting, barrier.count, ready + ready_count);
    ready_count += barrier.count;
    barrier.last_votes = barrier.votes;
    barrier.count = barrier.votes = 0;
}

unsigned lowest(uint32_t lanes) {
    return static_cast<unsigned>(__builtin_ctz(lanes));
}

// Ends the warp operation on `mask` if every lane in it that has not exited has come with that same mask.
void release_lanes(unsigned warp, uint32_t mask) {
    const uint32_t lanes = mask & warps[warp].alive;
    if (lanes & ~warps[warp].waiting) return;
    Thread *first = &threads[size_t{warp} * warp_size];
    uint32_t ballot = 0;
    for (uint32_t left = lanes; left; left &= left - 1) {
        if (first[lowest(left)].mask != mask) return;
        if (first[lowest(left)].value) ballot |= 1U << lowest(left);
    }
    for (uint32_t left = lanes; left; left &= left - 1) {
        Thread &thread = first[lowest(left)];
        thread.ballot = ballot;
        if (lanes >> thread.source & 1)
            thread.result = first[thread.source].value;
        else
            poison(&thread.result, sizeof thread.result);
        ready[ready_count++] = warp * warp_size + lowest(left);
    }
    warps[warp].waiting &= ~lanes;
}

void retire_current() {
    const unsigned warp = current / warp_size;
    alive_count--;
    warps[warp].alive &= ~(1U << current % warp_size);
    release_barrier();
    for (uint32_t left = warps[warp].waiting; left; left &= (left - 1) & warps[warp].waiting)
        release_lanes(warp, threads[warp * warp_size + lowest(left)].mask);
}

void pick_next() {
    unsigned &slot = ready[random.below(ready_count)];
    current = slot;
    slot = ready[--ready_count];
    cuda_double_thread = threads[current].index;
}

// One stack serves thread after thread until one of them has to wait, so a kernel with no barrier or shuffle
// never switches.
void fiber_main() {
    void *unused = nullptr;
    for (;;) {
        kernel->run(arguments);
        retire_current();
        if (ready_count == 0) cuda_double_switch(&unused, scheduler);
        pick_next();
        if (threads[current].stack_pointer) cuda_double_switch(&unused, threads[current].stack_pointer);
    }
}

void start_fiber(void **save) {
    char *bottom = stacks + stacks_used++ * stack_bytes;
    if (stacks_used > stacks_guarded) {
        mprotect(bottom, 4096, PROT_NONE);
        stacks_guarded++;
    }
    cuda_double_start(save, bottom + stack_bytes - size_t{stacks_used} % 16 * 256, fiber_main);
}

void suspend() {
    const unsigned self = current;
    if (ready_count == 0) return cuda_double_switch(&threads[self].stack_pointer, scheduler);
    pick_next();
    if (current == self) return;
    if (threads[current].stack_pointer)
        cuda_double_switch(&threads[self].stack_pointer, threads[current].stack_pointer);
    else
        start_fiber(&threads[self].stack_pointer);
}

Dim3 unravel(uint64_t index, Dim3 size) {
    return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
            static_cast<unsigned>(index / size.x / size.y)};
}

void run_block(unsigned size) {
    poison_shared();
    for (unsigned i = 0; i < size; i++) {
        threads[i].stack_pointer = nullptr;
        ready[i] = i;
    }
    for (unsigned first = 0; first < size; first += warp_size)
        warps[first / warp_size] = {size - first >= warp_size ? ~0U : (1U << (size - first)) - 1, 0};
    ready_count = alive_count = size;
    stacks_used = 0;
    pick_next();
    start_fiber(&scheduler);
    if (alive_count)
        kernel_fault(format("deadlock: %u threads wait at __syncthreads and %u in warp operations",
                            barrier.count, alive_count - barrier.count),
                     nullptr);
}

Range map_stacks() {
    const size_t bytes = max_block_threads * stack_bytes;
    if (!stacks) {
        void *mapped =
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapped == MAP_FAILED) fault("cannot map stacks for kernel threads");
        stacks = static_cast<char *>(mapped);
        madvise(stacks, bytes, MADV_NOHUGEPAGE);
    }
    return {address_of(stacks), address_of(stacks) + bytes};
}

const Thread &meet_warp(uint32_t mask, uint64_t value, uint32_t source, const void *caller) {
    const uint32_t lane = 1U << current % warp_size;
    if (!(mask & lane))
        kernel_fault(format("the mask %#x of a warp operation leaves out its caller", mask), caller);
    Thread &self = threads[current];
    self.mask = mask;
    self.value = value;
    self.source = source % warp_size;
    warps[current / warp_size].waiting |= lane;
    release_lanes(current / warp_size, mask);
    suspend();
    return self;
}

} // namespace

void run_kernel(Op &op, const Launch &launch) {
    std::vector<void *> pointers;
    pointers.reserve(launch.offsets.size());
    for (const size_t offset : launch.offsets)
        pointers.push_back(pointer(address_of(launch.storage.data()) + offset));
    kernel = launch.kernel;
    arguments = pointers.data();
    random = {chance().next()};
    cuda_double_grid_dim = launch.grid;
    cuda_double_block_dim = launch.block;
    const auto size = static_cast<unsigned>(launch.block.volume());
    for (unsigned i = 0; i < size; i++)
        threads[i].index = unravel(i, launch.block);

    // A stride with no factor in common with the number of blocks visits each one once.
    const uint64_t blocks = launch.grid.volume();
    uint64_t at = random.next() % blocks, stride = random.next() % blocks;
    while (std::gcd(stride, blocks) != 1)
        stride++;
    begin_accesses(op, launch, map_stacks());
    for (uint64_t i = 0; i < blocks; i++, at = (at + stride) % blocks) {
        cuda_double_block = unravel(at, launch.grid);
        run_block(size);
    }
    end_accesses();
    arguments = nullptr;
}

} // namespace sim

using namespace sim;

extern "C" {

// Returns how many threads voted.
int cuda_double_barrier(int vote, int line) {
    if (barrier.count && barrier.line != line)
        kernel_fault(
            format("threads of one block wait at different barriers, on lines %d and %d", barrier.line, line),
            __builtin_return_address(0));
    barrier.line = line;
    barrier.votes += vote != 0;
    barrier.waiting[barrier.count++] = current;
    release_barrier();
    suspend();
    return static_cast<int>(barrier.last_votes);
}

uint64_t cuda_double_shuffle(uint32_t mask, uint64_t value, uint32_t source) {
    return meet_warp(mask, value, source, __builtin_return_address(0)).result;
}

uint32_t cuda_double_ballot(uint32_t mask, int vote) {
    return meet_warp(mask, vote != 0, 0, __builtin_return_address(0)).ballot;
}

unsigned cuda_double_lane() {
    return current % warp_size;
}
}
