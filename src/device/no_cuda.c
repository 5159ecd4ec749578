/* Stands in for the CUDA device in a build with no CUDA toolkit. */
#include "device/device.h"

static const char reason[] =
    "meshten was built without CUDA: install the CUDA toolkit, 12.0 or later, and build it again";

mten_status cuda_device_create(const struct cuda_device_options *options, const struct settings *settings,
                               struct device **device, struct error *error) {
    (void)options, (void)settings, (void)device;
    return FAIL(error, MTEN_ERROR_UNAVAILABLE, "%s", reason);
}

void cuda_device_report(struct text *text) {
    text_add(text, "CUDA driver: none; %s\n", reason);
}
