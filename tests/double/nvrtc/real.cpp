// Calls NVIDIA's NVRTC, which needs no GPU.
#include "nvrtc/compile.h"

#include <dlfcn.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
using IgnoreLeaks = __lsan::ScopedDisabler;
#else
struct IgnoreLeaks {};
#endif

namespace sim {
namespace {

void *real_symbol(const char *name) {
    static void *const library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name) : nullptr;
    if (!symbol) fault(format("cannot load %s from %s", name, REAL_NVRTC));
    return symbol;
}
#define REAL(name) reinterpret_cast<decltype(&(name))>(real_symbol(#name))

std::vector<const char *> c_strings(const std::vector<std::string> &strings) {
    std::vector<const char *> pointers;
    pointers.reserve(strings.size());
    for (const std::string &text : strings)
        pointers.push_back(text.c_str());
    return pointers;
}

std::string fetch(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size, decltype(&nvrtcGetPTX) get) {
    size_t bytes = 0;
    if (get_size(program, &bytes) != NVRTC_SUCCESS || bytes == 0) return "";
    std::string text(bytes, '\0');
    if (get(program, text.data()) != NVRTC_SUCCESS) return "";
    text.pop_back();
    return text;
}

} // namespace

Compiled real_compile(const Source &source, std::string *ptx) {
    [[maybe_unused]] const IgnoreLeaks ignore_leaks{};
    Compiled result;
    nvrtcProgram program = nullptr;
    result.status = REAL(nvrtcCreateProgram)(
        &program, source.text.c_str(), source.name.c_str(), static_cast<int>(source.headers.size()),
        c_strings(source.headers).data(), c_strings(source.header_names).data());
    if (result.status != NVRTC_SUCCESS) return result;
    result.status = REAL(nvrtcCompileProgram)(program, static_cast<int>(source.options.size()),
                                              c_strings(source.options).data());
    result.log = fetch(program, REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog));
    *ptx = fetch(program, REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX));
    REAL(nvrtcDestroyProgram)(&program);
    return result;
}

std::vector<int> real_supported_archs() {
    [[maybe_unused]] const IgnoreLeaks ignore_leaks{};
    int total = 0;
    REAL(nvrtcGetNumSupportedArchs)(&total);
    std::vector<int> archs(static_cast<size_t>(total));
    if (REAL(nvrtcGetSupportedArchs)(archs.data()) != NVRTC_SUCCESS) fault("NVRTC lists no architectures");
    return archs;
}

} // namespace sim
