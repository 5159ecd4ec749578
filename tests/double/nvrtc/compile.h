// Compiles one program twice: with NVIDIA's NVRTC, which must accept it, and with g++ for the host.
#pragma once

#include "core/base.h"

#include <nvrtc.h>

namespace sim {

struct Source {
    std::string name, text;
    std::vector<std::string> header_names, headers, options;
};

struct Compiled {
    nvrtcResult status = NVRTC_ERROR_COMPILATION;
    std::string log, object;
};

// The architecture that the options ask for, as 10 * major + minor.
struct Target {
    int arch = 0;
    bool real = false; // sm_, not compute_: only then is there a cubin
};
Target target_of(const Source &source);

// These two keep their answers in the cache folder, so a warm run never loads the real library.
Compiled compile(const Source &source);
std::vector<int> supported_archs();

// The real library.
Compiled real_compile(const Source &source, std::string *ptx);
std::vector<int> real_supported_archs();

} // namespace sim
