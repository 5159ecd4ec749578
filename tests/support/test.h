/* What every test file starts with: cmocka, and seeded random numbers for property tests. */
#ifndef SUPPORT_TEST_H
#define SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* cmocka does not say that a failed assertion never returns, so static analysis would follow it. */
#define require(condition)                                                                                   \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fail_msg("%s", #condition);                                                                      \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        const char *whole_text = (text);                                                                     \
        if (!strstr(whole_text, part)) fail_msg("\"%s\" does not contain \"%s\"", whole_text, part);         \
    } while (0)

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* From `low` to `high`, both included. */
static inline int random_between(uint64_t *state, int low, int high) {
    return low + (int)(random_next(state) % (uint64_t)(high - low + 1));
}

#endif
