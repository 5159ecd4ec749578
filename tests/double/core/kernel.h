// Runs kernels that were compiled for the host. nvrtc/shim is the other side of this interface.
#pragma once

#include "core/memory.h"

namespace sim {

struct Dim3 {
    unsigned x, y, z;
    uint64_t volume() const {
        return uint64_t{x} * y * z;
    }
};

// What a module exports for each kernel, as cuda_double_kernel_<name>.
struct KernelInfo {
    void (*run)(void **arguments);
    const unsigned *sizes, *alignments; // of the parameters
    unsigned parameters, max_threads, shared_bytes;
};

struct Code {
    std::string object; // kept to turn an address into a source line
    void *library = nullptr;
    Range mapped = {}, shared = {}; // all of the loaded object, and its __shared__ variables

    explicit Code(std::string shared_object);
    ~Code();
    Code(const Code &) = delete;
    Code &operator=(const Code &) = delete;
    const KernelInfo *find(const std::string &name) const;
    std::string source_line(const void *return_address) const;
};

constexpr unsigned max_block_threads = 1024;
constexpr unsigned default_shared_bytes = 48 << 10, max_shared_bytes = 64 << 10;

struct Launch {
    std::shared_ptr<Code> code;
    const KernelInfo *kernel = nullptr;
    Dim3 grid = {}, block = {};
    unsigned dynamic_bytes = 0;
    struct alignas(64) Line {
        char bytes[64];
    };
    std::vector<Line> storage;   // the arguments, copied at the call
    std::vector<size_t> offsets; // of each one in it
};

void run_kernel(Op &op, const Launch &launch);

// Between threads.cpp and accesses.cpp.
void begin_accesses(Op &running, const Launch &launched, Range thread_stacks);
void end_accesses();
void poison_shared();
[[noreturn]] void kernel_fault(const std::string &what, const void *return_address);

} // namespace sim

// The built-in variables, which kernels see as constants.
extern "C" sim::Dim3 cuda_double_thread, cuda_double_block, cuda_double_block_dim, cuda_double_grid_dim;
