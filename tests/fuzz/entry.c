/* What libFuzzer calls. The variable FUZZ_TARGET names the target. */
#include "fuzz/target.h"

#include "base/util.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* libFuzzer's own; weak, so that an ordinary build checks this file too. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t bytes, size_t room) __attribute__((weak));

/* Most changes of bytes only break the JSON. So every other change swaps a whole number for an edge value,
 * which reaches the checks behind the syntax. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t bytes, size_t room, unsigned seed) {
    static const char *const values[] = {"0",
                                         "1",
                                         "2",
                                         "3",
                                         "4",
                                         "12",
                                         "-1",
                                         "1,1",
                                         "0,5",
                                         "null",
                                         "[]",
                                         "16384",
                                         "4294967296",
                                         "72057594037927936",
                                         "72057594037927937",
                                         "9223372036854775807"};
    const char *value = values[rand_r(&seed) % COUNT_OF(values)];
    size_t start = bytes ? (size_t)rand_r(&seed) % bytes : 0, length = strlen(value);
    while (start < bytes && !(start > 0 && isdigit(data[start]) && strchr("[(,: ", data[start - 1])))
        start++;
    size_t end = start;
    while (end < bytes && isdigit(data[end]))
        end++;
    if (rand_r(&seed) % 2 || end == start || bytes + length > room)
        return LLVMFuzzerMutate(data, bytes, room);
    memmove(data + start + length, data + end, bytes - end);
    for (size_t i = 0; i < length; i++)
        data[start + i] = (uint8_t)value[i];
    return bytes - (end - start) + length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const char *target = getenv("FUZZ_TARGET");
    struct error error;
    fuzz_target_run(target ? target : "", (const char *)data, bytes, &error);
    return 0;
}
