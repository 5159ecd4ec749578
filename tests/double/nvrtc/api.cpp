// The entry points of the stand-in libnvrtc.
#include "core/image.h"
#include "nvrtc/compile.h"

#include <cuda.h>

using namespace sim;

namespace {

struct Program {
    static constexpr const char *kind = "NVRTC program";
    Source source;
    std::string log = std::string(1, '\0'), cubin, ptx; // each as its getter writes it
};

std::shared_ptr<Program> find_program(nvrtcProgram handle) {
    const Lock lock;
    return Handles<Program>::get(handle);
}

nvrtcResult get_size(nvrtcProgram handle, std::string Program::*part, size_t *bytes) {
    REQUIRE(handle, NVRTC_ERROR_INVALID_PROGRAM);
    REQUIRE(bytes, NVRTC_ERROR_INVALID_INPUT);
    *bytes = ((*find_program(handle)).*part).size();
    return NVRTC_SUCCESS;
}

nvrtcResult get_bytes(nvrtcProgram handle, std::string Program::*part, char *out) {
    REQUIRE(handle, NVRTC_ERROR_INVALID_PROGRAM);
    REQUIRE(out, NVRTC_ERROR_INVALID_INPUT);
    ((*find_program(handle)).*part).copy(out, std::string::npos);
    return NVRTC_SUCCESS;
}

} // namespace

const char *nvrtcGetErrorString(nvrtcResult result) {
#define RESULT(name)                                                                                         \
    if (result == (name)) return #name;
#include "nvrtc_results.inc"
    return "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
    REQUIRE(major && minor, NVRTC_ERROR_INVALID_INPUT);
    *major = CUDA_VERSION / 1000;
    *minor = CUDA_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
    REQUIRE(numArchs, NVRTC_ERROR_INVALID_INPUT);
    *numArchs = static_cast<int>(supported_archs().size());
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
    REQUIRE(supportedArchs, NVRTC_ERROR_INVALID_INPUT);
    for (const int arch : supported_archs())
        *supportedArchs++ = arch;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    REQUIRE(prog, NVRTC_ERROR_INVALID_PROGRAM);
    REQUIRE(src && numHeaders >= 0 && (numHeaders == 0 || (headers && includeNames)),
            NVRTC_ERROR_INVALID_INPUT);
    auto program = std::make_shared<Program>();
    program->source.name = name && *name ? name : "default_program";
    program->source.text = src;
    for (int i = 0; i < numHeaders; i++) {
        REQUIRE(headers[i] && includeNames[i], NVRTC_ERROR_INVALID_INPUT);
        program->source.headers.emplace_back(headers[i]);
        program->source.header_names.emplace_back(includeNames[i]);
    }
    const Lock lock;
    Handles<Program>::add(prog, program);
    count(CUDA_DOUBLE_LIVE_PROGRAMS);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    REQUIRE(prog && *prog, NVRTC_ERROR_INVALID_PROGRAM);
    find_program(*prog);
    const Lock lock;
    Handles<Program>::remove(*prog);
    count(CUDA_DOUBLE_LIVE_PROGRAMS, -1);
    *prog = nullptr;
    return NVRTC_SUCCESS;
}

// Compiles without the lock, so that other threads and NCCL go on meanwhile.
nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    REQUIRE(prog, NVRTC_ERROR_INVALID_PROGRAM);
    REQUIRE(numOptions >= 0 && (numOptions == 0 || options), NVRTC_ERROR_INVALID_INPUT);
    const std::shared_ptr<Program> program = find_program(prog);
    program->source.options.assign(options, options + numOptions);
    const Compiled compiled = compile(program->source);
    const Target target = target_of(program->source);
    const bool good = compiled.status == NVRTC_SUCCESS;
    program->log = compiled.log + '\0';
    program->ptx = good ? encode_image({true, target.arch, compiled.object}) : "";
    program->cubin = good && target.real ? encode_image({false, target.arch, compiled.object}) : "";
    const Lock lock;
    count(CUDA_DOUBLE_COMPILES);
    return compiled.status;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
    return get_size(prog, &Program::ptx, ptxSizeRet);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
    return get_bytes(prog, &Program::ptx, ptx);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    return get_size(prog, &Program::cubin, cubinSizeRet);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    return get_bytes(prog, &Program::cubin, cubin);
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    return get_size(prog, &Program::log, logSizeRet);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    return get_bytes(prog, &Program::log, log);
}
