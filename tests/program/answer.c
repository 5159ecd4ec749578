/* Compares what a program printed with its expected answer. */
#include "program/answer.h"

#include <jansson.h>
#include <math.h>
#include <meshten/dtype.h>
#include <stdlib.h>

static double tolerance_of(const json_t *record) {
    switch (mten_dtype_parse(json_string_value(json_object_get(record, "dtype")))) {
    case MTEN_F64: return 1e-10;
    case MTEN_F32: return 1e-4;
    case MTEN_F16: return 4e-3;
    case MTEN_BF16: return 3e-2;
    default: return 0;
    }
}

/* The error is relative to the element, or for a small one to a sixteenth of the largest, or of 1. */
static bool data_matches(const json_t *got, const json_t *want, double tolerance) {
    if (tolerance == 0) return json_equal(got, want);
    if (!json_is_array(got) || json_array_size(got) != json_array_size(want)) return false;
    double largest = 1;
    for (size_t i = 0; i < json_array_size(want); i++)
        largest = fmax(largest, fabs(json_number_value(json_array_get(want, i))));
    for (size_t i = 0; i < json_array_size(want); i++) {
        const json_t *g = json_array_get(got, i), *w = json_array_get(want, i);
        double limit = tolerance * fmax(fabs(json_number_value(w)), largest / 16);
        bool numbers = json_is_number(g) && json_is_number(w);
        if (numbers ? fabs(json_number_value(g) - json_number_value(w)) > limit : !json_equal(g, w))
            return false;
    }
    return true;
}

static bool same_under(const char *key, const json_t *got, const json_t *want) {
    return json_equal(json_object_get(got, key), json_object_get(want, key));
}

static bool record_matches(const json_t *got, const json_t *want) {
    if (json_object_get(want, "error"))
        return json_string_length(json_object_get(got, "error")) > 0 && same_under("line", got, want);
    double tolerance = tolerance_of(want);
    if (!same_under("name", got, want) || !same_under("dtype", got, want) ||
        !same_under("shape", got, want) ||
        !data_matches(json_object_get(got, "data"), json_object_get(want, "data"), tolerance))
        return false;
    const json_t *got_parts = json_object_get(got, "locals"), *want_parts = json_object_get(want, "locals");
    if (want_parts && json_array_size(got_parts) != json_array_size(want_parts)) return false;
    for (size_t i = 0; i < json_array_size(want_parts); i++)
        if (!data_matches(json_array_get(got_parts, i), json_array_get(want_parts, i), tolerance))
            return false;
    return true;
}

static bool line_matches(const char *printed, const char *expected) {
    json_t *got = json_loads(printed, 0, NULL), *want = json_loads(expected, 0, NULL);
    bool matches = got && want && record_matches(got, want);
    json_decref(got);
    json_decref(want);
    return matches;
}

bool answer_matches(FILE *printed, FILE *expected, char *fault) {
    char *got = NULL, *want = NULL;
    size_t got_bytes = 0, want_bytes = 0;
    bool matches = true;
    for (int line = 1; matches; line++) {
        bool has_got = getline(&got, &got_bytes, printed) > 0;
        bool has_want = getline(&want, &want_bytes, expected) > 0;
        if (!has_got && !has_want) break;
        matches = has_got && has_want && line_matches(got, want);
        if (!matches)
            snprintf(fault, ANSWER_FAULT_BYTES, "output %d is\n%.900s\nand should be\n%.900s", line,
                     has_got ? got : "nothing", has_want ? want : "nothing");
    }
    free(got);
    free(want);
    return matches;
}
