// Loads a module's shared object from memory.
#include "core/image.h"
#include "core/kernel.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

namespace sim {
namespace {

// Kernels call into this library and libm, which the program may have loaded privately.
void publish_runtime() {
    Dl_info self;
    if (!dladdr(&cuda_double_thread, &self) || !dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL))
        fault("cannot offer the kernel runtime to modules");
}

// dlopen knows a library by its path, and descriptor numbers come round again, so no path is spelled twice.
std::string fresh_path(int file) {
    static uint64_t loads;
    std::string path = "/proc/self/fd/";
    for (uint64_t bits = ++loads; bits; bits >>= 1)
        path += bits & 1 ? "./" : "/";
    return path + std::to_string(file);
}

} // namespace

Code::Code(std::string shared_object) : object(std::move(shared_object)) {
    publish_runtime();
    const int file = memory_file(object);
    library = dlopen(fresh_path(file).c_str(), RTLD_NOW | RTLD_LOCAL);
    close(file);
    const auto *bounds =
        static_cast<const uint64_t *>(library ? dlsym(library, "cuda_double_bounds") : nullptr);
    if (!bounds) fault(format("cannot load a module: %s", dlerror()));
    mapped = {bounds[0], bounds[2]};
    shared = {bounds[1], bounds[2]};
}

Code::~Code() {
    dlclose(library);
}

const KernelInfo *Code::find(const std::string &name) const {
    return static_cast<const KernelInfo *>(dlsym(library, ("cuda_double_kernel_" + name).c_str()));
}

std::string Code::source_line(const void *return_address) const {
    const std::string command = format("addr2line -sipe /proc/%d/fd/%d %#lx 2>/dev/null", getpid(),
                                       memory_file(object), address_of(return_address) - 1 - mapped.begin);
    std::string text;
    if (FILE *output = popen(command.c_str(), "r")) {
        for (char line[256]; fgets(line, sizeof line, output);)
            text += std::string("  ") + line;
        pclose(output);
    }
    return text.empty() ? text : "\n" + text.substr(0, text.size() - 1);
}

} // namespace sim
