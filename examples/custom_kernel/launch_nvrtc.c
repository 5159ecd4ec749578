/* The other way to launch a kernel: compiled by NVRTC at the first call, for the GPU at hand, and started
 * through the driver API. Both libraries are opened only then, so the program also starts on a machine
 * without them. */
#include "local.h"

#include <cuda.h>
#include <nvrtc.h>

#include <dlfcn.h>
#include <stdlib.h>

/* The text of kernel.cu, which the build embeds. */
static const char source[] = {
#include "kernel_text.inc"
};

/* A process has one GPU here, and the kernel stays loaded as long as that GPU is in use. */
static void *driver, *nvrtc;
static CUfunction kernel;

/* FROM(driver, cuInit)(0) is cuInit(0), looked up by the name that the header's macros give it. */
#define TEXT(name) #name
#define FROM(library, function) ((__typeof__(function) *)dlsym(library, TEXT(function)))

/* Each of these gives true for success, and otherwise leaves the cause for the library to report. */

static bool fail(const mten_kernel_call *call, const char *cause) {
    snprintf(call->message, call->message_bytes, "%s", cause);
    return false;
}

static bool driver_ok(const mten_kernel_call *call, CUresult result) {
    if (result == CUDA_SUCCESS) return true;
    const char *cause = NULL;
    FROM(driver, cuGetErrorString)(result, &cause);
    return fail(call, cause ? cause : "an unknown error of the driver");
}

static bool nvrtc_ok(const mten_kernel_call *call, nvrtcResult result) {
    return result == NVRTC_SUCCESS || fail(call, FROM(nvrtc, nvrtcGetErrorString)(result));
}

static bool open_library(const mten_kernel_call *call, const char *name, void **library) {
    *library = dlopen(name, RTLD_NOW);
    return *library || fail(call, dlerror());
}

static bool report_log(const mten_kernel_call *call, nvrtcProgram program) {
    size_t bytes = 0;
    FROM(nvrtc, nvrtcGetProgramLogSize)(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return fail(call, "out of memory");
    FROM(nvrtc, nvrtcGetProgramLog)(program, log);
    fail(call, log);
    free(log);
    return false;
}

static bool compile(const mten_kernel_call *call, nvrtcProgram program) {
    CUdevice gpu;
    int major, minor;
    __typeof__(cuDeviceGetAttribute) *get = FROM(driver, cuDeviceGetAttribute);
    if (!driver_ok(call, FROM(driver, cuCtxGetDevice)(&gpu)) ||
        !driver_ok(call, get(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu)) ||
        !driver_ok(call, get(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu)))
        return false;
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d%d", major, minor);
    nvrtcResult result = FROM(nvrtc, nvrtcCompileProgram)(program, 1, (const char *[]){target});
    return result == NVRTC_ERROR_COMPILATION ? report_log(call, program) : nvrtc_ok(call, result);
}

static bool load(const mten_kernel_call *call, nvrtcProgram program) {
    size_t bytes;
    if (!nvrtc_ok(call, FROM(nvrtc, nvrtcGetCUBINSize)(program, &bytes))) return false;
    char *image = malloc(bytes);
    if (!image) return fail(call, "out of memory");
    CUmodule module;
    bool loaded = nvrtc_ok(call, FROM(nvrtc, nvrtcGetCUBIN)(program, image)) &&
                  driver_ok(call, FROM(driver, cuModuleLoadData)(&module, image)) &&
                  driver_ok(call, FROM(driver, cuModuleGetFunction)(&kernel, module, "rms_norm_kernel"));
    free(image);
    return loaded;
}

static bool build_kernel(const mten_kernel_call *call) {
    nvrtcProgram program;
    if (!open_library(call, "libcuda.so.1", &driver) || !open_library(call, NVRTC_LIBRARY, &nvrtc) ||
        !nvrtc_ok(call, FROM(nvrtc, nvrtcCreateProgram)(&program, source, "kernel.cu", 0, NULL, NULL)))
        return false;
    bool built = compile(call, program) && load(call, program);
    FROM(nvrtc, nvrtcDestroyProgram)(&program);
    return built;
}

/* The library has made this rank's GPU current. Launch on the given stream, and do not wait. */
int rms_norm_cuda(const mten_kernel_call *call) {
    struct local local = local_of(call);
    if (local.rows == 0) return 0; /* CUDA refuses an empty grid */
    if (!kernel && !build_kernel(call)) return 1;

    void *arguments[] = {&local.y, &local.x, &local.weight, &local.rows, &local.columns, &local.epsilon};
    CUresult result = FROM(driver, cuLaunchKernel)(kernel, blocks_for(local.rows), 1, 1, WARP_THREADS,
                                                   BLOCK_ROWS, 1, 0, call->stream, arguments, NULL);
    return driver_ok(call, result) ? 0 : 1;
}
