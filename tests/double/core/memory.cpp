// Blocks of device and pinned memory.
#include "core/memory.h"

#include <sys/mman.h>

#include <csignal>

namespace sim {
namespace {

constexpr size_t page = 4096;
constexpr size_t arena_bytes = size_t{1} << 40;
// Blocks start this far into a page, to have the documented alignment and no more.
constexpr size_t block_offset = 256;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Memory {
    std::map<uint64_t, Block> blocks; // by first address
    std::vector<Block *> open;
    uint64_t arena = 0, used = 0, last_id = 0;
    struct sigaction next_handler = {};
};

Memory &memory() {
    return immortal<Memory>();
}

// Pinned blocks lie in the arena too, so that their addresses are not used twice either.
bool in_arena(uint64_t address) {
    return memory().arena && address - memory().arena < arena_bytes;
}

size_t mapped_bytes(size_t bytes) {
    return (block_offset + bytes + page - 1) / page * page;
}
char *first_page(const Block &block) {
    return pointer(block.range.begin - block_offset);
}

void protect(const Block &block, int access) {
    if (mprotect(first_page(block), mapped_bytes(block.bytes()), access)) fault("mprotect failed");
}

void on_segfault(int, siginfo_t *info, void *) {
    const uint64_t address = address_of(info->si_addr);
    if (in_arena(address)) fault("host code touched " + describe_range({address, address + 1}));
    sigaction(SIGSEGV, &memory().next_handler, nullptr); // the access runs again, and that handler gets it
}

// Test frameworks swap handlers between tests, so this is done again at every allocation.
void catch_host_accesses() {
    struct sigaction action = {}, previous = {};
    action.sa_sigaction = on_segfault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &previous);
    if (previous.sa_sigaction != on_segfault) memory().next_handler = previous;
}

Block &add_block(Kind kind, Context *context, Range range) {
    Block &block = memory().blocks[range.begin];
    block.kind = kind;
    block.range = range;
    block.context = context;
    block.id = ++memory().last_id;
    return block;
}

Block *block_at_or_before(uint64_t address) {
    auto after = memory().blocks.upper_bound(address);
    return after == memory().blocks.begin() ? nullptr : &(--after)->second;
}

char *touch(Op &op, std::vector<Range> &record, uint64_t address, size_t bytes) {
    if (bytes == 0) return pointer(address);
    const Range range = {address, address + bytes};
    Block *block = find_block(address);
    if (!block || block->freed_by || !block->holds(range)) require_access(op.describe(), range, nullptr);
    if (block) open_block(*block);
    record.push_back(range);
    return pointer(address);
}

} // namespace

Block *allocate_block(Kind kind, Context *context, size_t bytes) {
    Memory &all = memory();
    if (!all.arena) {
        void *arena = mmap(nullptr, arena_bytes, PROT_NONE, anonymous, -1, 0);
        if (arena == MAP_FAILED) fault("cannot reserve address space for device memory");
        all.arena = address_of(arena);
    }
    if (bytes > arena_bytes || all.used + mapped_bytes(bytes) + page > arena_bytes) return nullptr;
    catch_host_accesses();
    const uint64_t begin = all.arena + all.used + block_offset;
    all.used += mapped_bytes(bytes) + page;
    Block &block = add_block(kind, context, {begin, begin + bytes});
    if (kind == Kind::device) {
        context->used_bytes += bytes;
    } else {
        protect(block, PROT_READ | PROT_WRITE);
        poison(pointer(begin), bytes);
    }
    return &block;
}

Block *register_block(Context *context, Range range) {
    const Block *last = block_at_or_before(range.end - 1);
    if (in_arena(range.begin) || (last && last->range.overlaps(range))) return nullptr;
    return &add_block(Kind::registered, context, range);
}

void free_block(Block &block, const char *call) {
    if (block.kind == Kind::registered) {
        memory().blocks.erase(block.range.begin);
        return;
    }
    if (block.kind == Kind::device) block.context->used_bytes -= block.bytes();
    block.freed_by = call;
    if (mmap(first_page(block), mapped_bytes(block.bytes()), PROT_NONE, anonymous | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        fault("cannot unmap a block");
}

void free_blocks_of(Context *context) {
    for (auto entry = memory().blocks.begin(); entry != memory().blocks.end();) {
        Block &block = (entry++)->second;
        if (block.context == context && !block.freed_by) free_block(block, "the last release of its context");
    }
}

Block *find_block(uint64_t address) {
    Block *block = block_at_or_before(address);
    return block && address < block->range.end ? block : nullptr;
}

bool is_device_address(uint64_t address) {
    const Block *block = find_block(address);
    return block ? block->kind == Kind::device : in_arena(address);
}

std::string describe_range(Range range) {
    // Up to a block's offset before its start counts as near it, for accesses that fall short.
    const Block *block =
        in_arena(range.begin) ? block_at_or_before(range.begin + block_offset) : find_block(range.begin);
    if (!block) return format("%lu bytes at %#lx", range.end - range.begin, range.begin);
    std::string text = format("bytes [%ld, %ld) of %s block %lu (%zu bytes at %#lx",
                              static_cast<int64_t>(range.begin - block->range.begin),
                              static_cast<int64_t>(range.end - block->range.begin),
                              block->kind == Kind::device ? "device" : "pinned", block->id, block->bytes(),
                              block->range.begin);
    return text + (block->freed_by ? format(", freed by %s)", block->freed_by) : ")");
}

std::string access_error(Range range, const Context *context) {
    const Block *block = find_block(range.begin);
    if (!block && !in_arena(range.begin)) return "neither device nor pinned memory";
    if (block && block->freed_by) return "use after free";
    if (!block || !block->holds(range)) return "out of bounds";
    if (context && block->kind == Kind::device && block->context != context)
        return "memory of another device";
    return "";
}

void require_access(const std::string &who, Range range, const Context *context) {
    if (range.begin == range.end) return;
    const std::string error = access_error(range, context);
    if (!error.empty()) fault(error + ": " + who + " touches " + describe_range(range));
}

void open_block(Block &block) {
    if (block.open || block.kind != Kind::device) return;
    protect(block, PROT_READ | PROT_WRITE);
    // Poisoned at first use, so that a large block that is never used costs nothing.
    if (!block.poisoned) poison(pointer(block.range.begin), block.bytes());
    block.open = block.poisoned = true;
    memory().open.push_back(&block);
}

void close_blocks() {
    for (Block *block : memory().open) {
        protect(*block, PROT_NONE);
        block->open = false;
    }
    memory().open.clear();
}

const char *read_bytes(Op &op, uint64_t address, size_t bytes) {
    return touch(op, op.reads, address, bytes);
}
char *write_bytes(Op &op, uint64_t address, size_t bytes) {
    return touch(op, op.writes, address, bytes);
}

} // namespace sim
