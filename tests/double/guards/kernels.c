/* Scenarios for NVRTC, modules and kernels. The kernels are in kernels.cu. */
#include "rig.h"

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 64, ROW_BYTES = WIDTH * sizeof(int) };

static nvrtcProgram compile(const char *source, nvrtcResult expected) {
    const char *header = "#define WIDTH (32 * WARPS)\n", *name = "inner/width.cuh";
    const char *options[] = {"--gpu-architecture=sm_90", "-DWARPS=2"};
    nvrtcProgram program;
    OK(nvrtcCreateProgram(&program, source, "kernels.cu", 1, &header, &name));
    GIVES(nvrtcCompileProgram(program, 2, options), (int)expected);
    return program;
}

static char *build_image(bool ptx, size_t *bytes) {
    static char source[16384];
    FILE *file = fopen(KERNELS_CU, "r");
    CHECK(file && fread(source, 1, sizeof source - 1, file) > 0 && feof(file));
    fclose(file);
    nvrtcProgram program = compile(source, NVRTC_SUCCESS);
    OK((ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, bytes));
    char *image = malloc(*bytes);
    OK((ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image));
    OK(nvrtcDestroyProgram(&program));
    return image;
}

static CUfunction kernel(const char *name) {
    size_t bytes;
    char *image = build_image(false, &bytes);
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, image));
    free(image);
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static void launch(const char *name, unsigned blocks, CUstream stream, CUdeviceptr data, int planted) {
    void *arguments[] = {&data, &planted};
    OK(cuLaunchKernel(kernel(name), blocks, 1, 1, WIDTH, 1, 1, ROW_BYTES, stream, arguments, NULL));
}

/* Runs a kernel on two rows of zeros, and returns the first. */
static const int *run(const char *name, unsigned blocks, bool planted) {
    static int rows[2 * WIDTH];
    CUdeviceptr data = upload(rows, sizeof rows);
    launch(name, blocks, first, data, planted);
    download(rows, data, sizeof rows);
    return rows;
}

static void kernels_compute(bool planted) {
    (void)planted;
    struct {
        char tag;
        double scale;
        float values[900];
    } terms = {.scale = 0.5};
    for (int i = 0; i < 900; i++)
        terms.values[i] = (float)(i * i);
    char offset = 2;
    double total = 0;
    CUdeviceptr sum = upload(&total, sizeof total);
    void *arguments[] = {&offset, &terms, &sum};
    OK(cuLaunchKernel(kernel("sum_terms"), 3, 1, 1, WIDTH, 1, 1, 0, first, arguments, NULL));
    memset(&terms, 0, sizeof terms); /* the launch has its own copy */
    download(&total, sum, sizeof total);
    CHECK(total == 0.5 * 899 * 450 + 2 * 900);
    CHECK(run("intrinsics", 1, false)[5] == WIDTH);
}

/* The two kernels interleave in one block, and each reads and writes its own elements. */
static void kernels_race_by_the_byte(bool planted) {
    CUdeviceptr data = device_alloc(2 * (size_t)ROW_BYTES);
    launch("bump_even", 1, first, data, 0);
    launch("bump_odd", 1, second, data, planted);
}

static void kernel_races_with_copy(bool planted) {
    CUdeviceptr data = device_alloc(ROW_BYTES);
    int last;
    launch("fill", 1, second, data, 0);
    if (!planted) order(second, first);
    download(&last, data + ROW_BYTES - sizeof last, sizeof last);
}

static void kernel_out_of_bounds(bool planted) {
    launch("fill", 1, first, device_alloc(ROW_BYTES), planted);
}

static void kernel_after_free(bool planted) {
    CUdeviceptr data = device_alloc(ROW_BYTES);
    if (planted) OK(cuMemFree(data));
    launch("fill", 1, first, data, 0);
}

static void kernel_on_pageable_memory(bool planted) {
    static int row[WIDTH];
    if (!planted) OK(cuMemHostRegister(row, sizeof row, CU_MEMHOSTREGISTER_DEVICEMAP));
    launch("fill", 1, first, (CUdeviceptr)row, 0);
    OK(cuStreamSynchronize(first));
    CHECK(row[9] == 9);
}

static void kernel_on_another_device(bool planted) {
    enter_device(planted);
    CUdeviceptr data = device_alloc(ROW_BYTES);
    OK(cuCtxPopCurrent(NULL));
    launch("fill", 1, first, data, 0);
}

static void launch_in_the_wrong_context(bool planted) {
    CUdeviceptr data = device_alloc(ROW_BYTES);
    enter_device(planted);
    launch("fill", 1, first, data, 0);
}

static void misaligned_vector(bool planted) {
    CHECK(run("vectors", 1, planted)[6] == 3);
}
static void division_by_zero(bool planted) {
    CHECK(run("divide", 1, planted)[6] == 6);
}
static void shared_is_poison_in_each_block(bool planted) {
    CHECK(run("stale_shared", 2, planted)[0] == 0);
}
static void shared_out_of_bounds(bool planted) {
    CHECK(run("shared_index", 1, planted)[6] == 1);
}
static void dynamic_shared_out_of_bounds(bool planted) {
    CHECK(run("dynamic_shared", 1, planted)[6] == 6);
}
static void divergent_barriers(bool planted) {
    run("two_barriers", 1, planted);
}
static void lanes_missing_from_shuffle(bool planted) {
    CHECK(run("half_a_shuffle", 1, planted)[6] == 1);
}
static void caller_missing_from_mask(bool planted) {
    run("wrong_mask", 1, planted);
}
static void shuffle_from_exited_lane(bool planted) {
    CHECK(run("shuffle_from_exited", 1, planted)[19] == 1);
}

static bool counts_up(const int *values, int from, int to) {
    while (from < to && values[from] == from)
        from++;
    return from == to;
}

/* Threads that ran in order would get every element but the first right. */
static void missing_barrier(bool planted) {
    CHECK(counts_up(run("rotate", 1, planted), 1, WIDTH));
}
static void blocks_have_no_order(bool planted) {
    CHECK(counts_up(run("blocks_in_order", 50, planted) + 1, 0, 50));
}

static void launch_limits(bool planted) {
    (void)planted;
    CUfunction fill = kernel("fill");
    CUdeviceptr data = device_alloc(ROW_BYTES);
    int zero = 0, limit;
    void *arguments[] = {&data, &zero};
    GIVES(cuLaunchKernel(fill, 0, 1, 1, 1, 1, 1, 0, first, arguments, NULL), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuLaunchKernel(fill, 1, 65536, 1, 1, 1, 1, 0, first, arguments, NULL), CUDA_ERROR_INVALID_VALUE);
    OK(cuLaunchKernel(fill, 1, 65535, 1, 1, 1, 1, 0, first, arguments, NULL));
    GIVES(cuLaunchKernel(fill, 1, 1, 1, WIDTH + 1, 1, 1, 0, first, arguments, NULL),
          CUDA_ERROR_INVALID_VALUE);
    GIVES(cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 49153, first, arguments, NULL), CUDA_ERROR_INVALID_VALUE);
    OK(cuFuncSetAttribute(fill, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49153));
    OK(cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 49153, first, arguments, NULL));
    OK(cuFuncGetAttribute(&limit, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel("rotate")));
    CHECK(limit == ROW_BYTES);
}

static void images_are_checked(bool planted) {
    (void)planted;
    CUmodule module;
    for (int ptx = 0; ptx < 2; ptx++) {
        size_t bytes;
        char *image = build_image(ptx, &bytes), *cut = malloc(bytes / 2);
        CHECK(cut && (!ptx || strlen(image) + 1 == bytes));
        GIVES(cuModuleLoadData(&module, memcpy(cut, image, bytes / 2)), CUDA_ERROR_INVALID_IMAGE);
        image[bytes / 2] ^= 1;
        GIVES(cuModuleLoadData(&module, image), CUDA_ERROR_INVALID_IMAGE);
        image[bytes / 2] ^= 1;
        cuda_double_set(CUDA_DOUBLE_ARCH, 100);
        GIVES(cuModuleLoadData(&module, image), ptx ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU);
        cuda_double_set(CUDA_DOUBLE_ARCH, 90);
        cuda_double_set(CUDA_DOUBLE_DRIVER_VERSION, 11080);
        GIVES(cuModuleLoadData(&module, image),
              ptx ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_ERROR_INVALID_IMAGE);
        cuda_double_set(CUDA_DOUBLE_DRIVER_VERSION, CUDA_VERSION);
        OK(cuModuleLoadData(&module, image));
        OK(cuModuleUnload(module));
        free(cut);
        free(image);
    }
}

/* g++ would take this source. */
static void real_nvrtc_has_the_last_word(bool planted) {
    (void)planted;
    nvrtcProgram program = compile("extern \"C\" __global__ int k() { return 1; }", NVRTC_ERROR_COMPILATION);
    char log[4096];
    size_t bytes;
    OK(nvrtcGetProgramLogSize(program, &bytes));
    CHECK(bytes <= sizeof log);
    OK(nvrtcGetProgramLog(program, log));
    CHECK(strstr(log, "kernels.cu(1): error") != NULL);
}

const struct scenario kernel_scenarios[] = {
    SCENARIO(kernels_compute, NULL),
    SCENARIO(kernels_race_by_the_byte,
             "race on bytes \\[0, 4\\).*write by kernel bump_.*write by kernel bump_"),
    SCENARIO(kernel_races_with_copy, "race on .*the write by kernel fill.*the read by cuMemcpyDtoHAsync"),
    SCENARIO(kernel_out_of_bounds, "out of bounds: a write to bytes \\[256, 260\\).*thread \\(63, 0, 0\\)"),
    SCENARIO(kernel_after_free, "use after free.*freed by cuMemFree.*kernel fill"),
    SCENARIO(kernel_on_pageable_memory, "neither device nor pinned memory"),
    SCENARIO(kernel_on_another_device, "memory of another device"),
    SCENARIO(launch_in_the_wrong_context, "cuLaunchKernel.* gave 400"),
    SCENARIO(misaligned_vector, "misaligned access"),
    SCENARIO(division_by_zero, "integer division by zero"),
    SCENARIO(missing_barrier, "wrong: counts_up"),
    SCENARIO(blocks_have_no_order, "wrong: counts_up"),
    SCENARIO(shared_is_poison_in_each_block, "wrong: run"),
    SCENARIO(shared_out_of_bounds, "array index 64 is out of bounds"),
    SCENARIO(dynamic_shared_out_of_bounds, "beyond the dynamic shared memory"),
    SCENARIO(divergent_barriers, "different barriers"),
    SCENARIO(lanes_missing_from_shuffle, "deadlock: 32 threads wait at __syncthreads and 32 in warp"),
    SCENARIO(caller_missing_from_mask, "leaves out its caller"),
    SCENARIO(shuffle_from_exited_lane, "wrong: run"),
    SCENARIO(launch_limits, NULL),
    SCENARIO(images_are_checked, NULL),
    SCENARIO(real_nvrtc_has_the_last_word, NULL),
    {0},
};
