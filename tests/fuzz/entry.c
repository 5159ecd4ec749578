/* What libFuzzer calls. The variable FUZZ_TARGET names the target. */
#include "fuzz/target.h"

#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const char *target = getenv("FUZZ_TARGET");
    struct error error;
    fuzz_target_run(target ? target : "", (const char *)data, bytes, &error);
    return 0;
}
