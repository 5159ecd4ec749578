/* Starts the CUDA driver, and explains its failures. */
#include "device/cuda/driver.h"

#include "base/util.h"
#include "device/device.h"

static const struct library_symbol symbols[] = {DRIVER_FUNCTIONS(LIBRARY_SYMBOL, struct driver)};
static const struct library library = {"libcuda.so.1", "a current NVIDIA driver", symbols, COUNT_OF(symbols)};

static const char *advice(CUresult result) {
    switch (result) {
    case CUDA_ERROR_NO_DEVICE:
        return "; install an NVIDIA GPU, or check CUDA_VISIBLE_DEVICES and that a container is given the GPU";
    case CUDA_ERROR_STUB_LIBRARY:
        return "; install the NVIDIA driver, and take the toolkit's stubs folder off LD_LIBRARY_PATH";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return "; install a libcuda that matches the NVIDIA kernel module, or reboot after a driver update";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
        return "; a GPU in an exclusive compute mode (see nvidia-smi) takes one rank, unless MPS runs";
    case CUDA_ERROR_SYSTEM_NOT_READY: return "; install and start the NVIDIA fabric manager";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION: return "; install an NVIDIA driver that is as new as NVRTC";
    default: return "";
    }
}

void driver_explain(const struct driver *driver, CUresult result, const char *call, struct error *error) {
    const char *name = NULL, *meaning = NULL;
    if (driver->cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
    if (driver->cuGetErrorString(result, &meaning) != CUDA_SUCCESS) meaning = "no description";
    error_set(error, driver_status(result), "%s gave %s (%d: %s)%s", call, name, (int)result, meaning,
              advice(result));
}

static mten_status start(struct driver *driver, struct error *error) {
    TRY(library_open(&library, driver, error));
    TRY(DRIVER_CALL(driver, error, cuDriverGetVersion, &driver->version));
    /* A driver runs what any toolkit of its own major version builds. */
    if (driver->version / 1000 < CUDA_VERSION / 1000)
        return FAIL(
            error, MTEN_ERROR_UNAVAILABLE,
            "the NVIDIA driver is too old, as it runs CUDA %d.%d: install a driver for CUDA %d or later, "
            "or build meshten with an older toolkit",
            driver->version / 1000, driver->version % 1000 / 10, CUDA_VERSION / 1000);
    TRY(DRIVER_CALL(driver, error, cuInit, 0));
    TRY(DRIVER_CALL(driver, error, cuDeviceGetCount, &driver->gpu_count));
    return driver_check(driver, driver->gpu_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE,
                        "cuDeviceGetCount", error);
}

mten_status driver_open(struct driver *driver, struct error *error) {
    if (start(driver, error) == MTEN_OK) return MTEN_OK;
    error->status = MTEN_ERROR_UNAVAILABLE;
    return MTEN_ERROR_UNAVAILABLE;
}

mten_status driver_describe(const struct driver *driver, int ordinal, struct gpu *gpu, struct error *error) {
    int major, minor;
    TRY(DRIVER_CALL(driver, error, cuDeviceGet, &gpu->handle, ordinal));
    TRY(DRIVER_CALL(driver, error, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                    gpu->handle));
    TRY(DRIVER_CALL(driver, error, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                    gpu->handle));
    gpu->architecture = 10 * major + minor;
    TRY(DRIVER_CALL(driver, error, cuDeviceGetAttribute, &gpu->multiprocessors,
                    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->handle));
    TRY(DRIVER_CALL(driver, error, cuDeviceTotalMem, &gpu->bytes, gpu->handle));
    return DRIVER_CALL(driver, error, cuDeviceGetName, gpu->name, (int)sizeof gpu->name, gpu->handle);
}

void cuda_device_report(struct text *text) {
    struct driver driver;
    struct error error;
    if (driver_open(&driver, &error) != MTEN_OK) {
        text_add(text, "CUDA driver: none; %s\n", error.message);
        return;
    }
    text_add(text, "CUDA driver: %d.%d\n", driver.version / 1000, driver.version % 1000 / 10);
    for (int ordinal = 0; ordinal < driver.gpu_count; ordinal++) {
        struct gpu gpu;
        if (driver_describe(&driver, ordinal, &gpu, &error) == MTEN_OK)
            text_add(text, "GPU %d: %s, sm_%d, %d multiprocessors, %zu MiB\n", ordinal, gpu.name,
                     gpu.architecture, gpu.multiprocessors, gpu.bytes >> 20);
        else
            text_add(text, "GPU %d: %s\n", ordinal, error.message);
    }
}
