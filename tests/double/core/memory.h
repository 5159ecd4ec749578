// Blocks of device and pinned memory. Device pages are readable only while queued work runs on them, and no
// device address is ever given out twice.
#pragma once

#include "core/schedule.h"

namespace sim {

enum class Kind { device, pinned, registered };

struct Block {
    Kind kind = Kind::device;
    Range range = {};
    Context *context = nullptr;
    unsigned flags = 0;
    uint64_t id = 0;
    const char *freed_by = nullptr;
    bool open = false, poisoned = false;
    bool seen_by_kernel = false;

    size_t bytes() const {
        return range.end - range.begin;
    }
    bool holds(Range part) const {
        return part.begin >= range.begin && part.begin <= part.end && part.end <= range.end;
    }
};

// These give null when there is no room, or when the range to register is pinned already.
Block *allocate_block(Kind kind, Context *context, size_t bytes);
Block *register_block(Context *context, Range range);
void free_block(Block &block, const char *call);
void free_blocks_of(Context *context);

// The block, live or freed, that holds the address; null for pageable memory.
Block *find_block(uint64_t address);
bool is_device_address(uint64_t address);
std::string describe_range(Range range);

// Why `context` cannot reach the range, or "" if it can. A null context, as for copies, reaches every device.
std::string access_error(Range range, const Context *context);
void require_access(const std::string &who, Range range, const Context *context);

// Makes a block accessible until close_blocks.
void open_block(Block &block);
void close_blocks();

// Checks an access by a running op, records it, and opens the memory.
const char *read_bytes(Op &op, uint64_t address, size_t bytes);
char *write_bytes(Op &op, uint64_t address, size_t bytes);

} // namespace sim
