// Driver entry points for modules, functions and kernel launches.
#include "core/image.h"
#include "core/kernel.h"
#include "driver/entry.h"

#include <cstring>

using namespace sim;

namespace {

struct Module {
    static constexpr const char *kind = "module";
    Owner owner;
    std::shared_ptr<Code> code;
    int arch = 0;
    std::map<std::string, CUfunction> functions;
};

struct Function {
    static constexpr const char *kind = "function";
    Owner owner;
    std::shared_ptr<Code> code;
    int arch = 0;
    std::string name;
    const KernelInfo *kernel = nullptr;
    unsigned max_dynamic_bytes = 0;
};

#define ENTER_FUNCTION(handle)                                                                               \
    ENTER_CONTEXT();                                                                                         \
    REQUIRE(handle, CUDA_ERROR_INVALID_HANDLE);                                                              \
    const std::shared_ptr<Function> function = owned<Function>(handle)

CUresult check_image(const Image &image) {
    const int64_t arch = setting(CUDA_DOUBLE_ARCH), driver = setting(CUDA_DOUBLE_DRIVER_VERSION);
    if (image.ptx) {
        REQUIRE(driver >= CUDA_VERSION, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        REQUIRE(image.arch <= arch, CUDA_ERROR_INVALID_PTX);
    } else {
        REQUIRE(driver / 1000 >= CUDA_VERSION / 1000, CUDA_ERROR_INVALID_IMAGE);
        REQUIRE(image.arch <= arch && image.arch / 10 == arch / 10, CUDA_ERROR_NO_BINARY_FOR_GPU);
    }
    return CUDA_SUCCESS;
}

CUresult check_shape(const Function &function, const Launch &launch) {
    const Dim3 grid = launch.grid, block = launch.block;
    REQUIRE(grid.x && grid.y && grid.z && block.x && block.y && block.z, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(block.x <= max_block_threads && block.y <= max_block_threads && block.z <= 64,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(block.volume() <= function.kernel->max_threads, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(launch.dynamic_bytes <= function.max_dynamic_bytes, CUDA_ERROR_INVALID_VALUE);
    return CUDA_SUCCESS;
}

// The buffer that `extra` names, if it has at least `bytes`.
const char *packed_arguments(void **extra, size_t bytes) {
    const char *buffer = nullptr;
    size_t size = 0;
    for (; extra && address_of(extra[0]) != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        if (address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            buffer = static_cast<char *>(extra[1]);
        if (address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
            size = *static_cast<size_t *>(extra[1]);
    }
    return size >= bytes ? buffer : nullptr;
}

CUresult copy_arguments(Launch &launch, void **parameters, void **extra) {
    const KernelInfo &kernel = *launch.kernel;
    size_t bytes = 0;
    for (unsigned i = 0; i < kernel.parameters; i++) {
        launch.offsets.push_back((bytes + kernel.alignments[i] - 1) / kernel.alignments[i] *
                                 kernel.alignments[i]);
        bytes = launch.offsets[i] + kernel.sizes[i];
    }
    REQUIRE(!parameters || !extra, CUDA_ERROR_INVALID_VALUE);
    const char *packed = packed_arguments(extra, bytes);
    launch.storage.resize(bytes / sizeof(Launch::Line) + 1);
    for (unsigned i = 0; i < kernel.parameters; i++) {
        REQUIRE(packed || (parameters && parameters[i]), CUDA_ERROR_INVALID_VALUE);
        memcpy(reinterpret_cast<char *>(launch.storage.data()) + launch.offsets[i],
               packed ? packed + launch.offsets[i] : parameters[i], kernel.sizes[i]);
    }
    return CUDA_SUCCESS;
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER_CONTEXT();
    REQUIRE(module && image, CUDA_ERROR_INVALID_VALUE);
    Image decoded;
    REQUIRE(decode_image(image, &decoded), CUDA_ERROR_INVALID_IMAGE);
    TRY(check_image(decoded));
    auto loaded = std::make_shared<Module>();
    loaded->owner = Owner(context);
    loaded->code = std::make_shared<Code>(std::move(decoded.object));
    loaded->arch = decoded.arch;
    Handles<Module>::add(module, loaded);
    count(CUDA_DOUBLE_MODULE_LOADS);
    count(CUDA_DOUBLE_LIVE_MODULES);
    return CUDA_SUCCESS;
}

// There is no JIT step, so the logs come back empty and the other options change nothing.
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned numOptions, CUjit_option *options,
                            void **optionValues) {
    REQUIRE(numOptions == 0 || (options && optionValues), CUDA_ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < numOptions; i++) {
        if ((options[i] == CU_JIT_INFO_LOG_BUFFER || options[i] == CU_JIT_ERROR_LOG_BUFFER) &&
            optionValues[i])
            *static_cast<char *>(optionValues[i]) = '\0';
        if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
            options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            optionValues[i] = nullptr;
    }
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule hmod) {
    ENTER_CONTEXT();
    REQUIRE(hmod, CUDA_ERROR_INVALID_HANDLE);
    const std::shared_ptr<Module> module = owned<Module>(hmod);
    for (const auto &[name, function] : module->functions)
        Handles<Function>::remove(function);
    Handles<Module>::remove(hmod);
    count(CUDA_DOUBLE_LIVE_MODULES, -1);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    ENTER_CONTEXT();
    REQUIRE(hfunc && name, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(hmod, CUDA_ERROR_INVALID_HANDLE);
    const std::shared_ptr<Module> module = owned<Module>(hmod);
    const KernelInfo *kernel = module->code->find(name);
    REQUIRE(kernel, CUDA_ERROR_NOT_FOUND);
    CUfunction &handle = module->functions[name];
    const unsigned room = default_shared_bytes - std::min(default_shared_bytes, kernel->shared_bytes);
    if (!handle)
        Handles<Function>::add(&handle, std::make_shared<Function>(Function{
                                            module->owner, module->code, module->arch, name, kernel, room}));
    return give(hfunc, handle);
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    ENTER_FUNCTION(hfunc);
    switch (attrib) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return give(pi, function->kernel->max_threads);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return give(pi, function->kernel->shared_bytes);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return give(pi, function->max_dynamic_bytes);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return give(pi, function->arch);
    // Registers are not modelled: every kernel looks small enough for a full multiprocessor.
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return give(pi, 32);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: return give(pi, 0);
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    ENTER_FUNCTION(hfunc);
    if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS; // a hint
    REQUIRE(attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value >= 0,
            CUDA_ERROR_INVALID_VALUE);
    const auto bytes = static_cast<unsigned>(value);
    REQUIRE(bytes + function->kernel->shared_bytes <= max_shared_bytes, CUDA_ERROR_INVALID_VALUE);
    function->max_dynamic_bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                     size_t dynamicSMemSize) {
    ENTER_FUNCTION(func);
    REQUIRE(blockSize > 0, CUDA_ERROR_INVALID_VALUE);
    if (static_cast<unsigned>(blockSize) > function->kernel->max_threads) return give(numBlocks, 0);
    const size_t shared = std::max<size_t>(1, function->kernel->shared_bytes + dynamicSMemSize);
    const int by_threads = std::min(blocks_per_sm, threads_per_sm / ((blockSize + 31) / 32 * 32));
    return give(numBlocks, std::min(by_threads, static_cast<int>(max_shared_bytes / shared)));
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void **kernelParams, void **extra) {
    ENTER_FUNCTION(f);
    std::shared_ptr<Stream> stream;
    TRY(find_stream(hStream, &stream));
    REQUIRE(function->owner.context == context && stream->owner.context == context,
            CUDA_ERROR_INVALID_HANDLE);
    Launch launch;
    launch.code = function->code;
    launch.kernel = function->kernel;
    launch.grid = {gridDimX, gridDimY, gridDimZ};
    launch.block = {blockDimX, blockDimY, blockDimZ};
    launch.dynamic_bytes = sharedMemBytes;
    TRY(check_shape(*function, launch));
    TRY(copy_arguments(launch, kernelParams, extra));
    count(CUDA_DOUBLE_LAUNCHES);
    count_stream(CUDA_DOUBLE_KERNEL_STREAMS, stream->id);
    enqueue(*stream, "kernel " + function->name, [launch = std::move(launch)](Op &op) {
        run_kernel(op, launch);
        return true;
    });
    return CUDA_SUCCESS;
}
