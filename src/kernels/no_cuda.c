/* Stands in for the CUDA kernels in a build with no CUDA toolkit. The device says what to install. */
#include "kernels/kernels.h"

mten_status cuda_kernels_create(struct device *device, const struct settings *settings,
                                struct counters *counters, struct kernels **kernels, struct error *error) {
    (void)device, (void)settings, (void)counters, (void)kernels;
    return FAIL(error, MTEN_ERROR_UNAVAILABLE, "meshten was built without CUDA kernels");
}

void cuda_kernels_report(struct text *text) {
    text_add(text, "CUDA kernels: not built\n");
}
