/* Writes values as JSON, in the form that programs use. */
#include "program/json_text.h"

#include "kernels/kernels.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

void json_text_string(struct text *text, const char *string) {
    json_t *checked = json_string(string);
    bool is_utf8 = checked != NULL;
    json_decref(checked);
    text_add(text, "\"");
    for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
        if (*at == '"' || *at == '\\')
            text_add(text, "\\%c", *at);
        else if (*at < ' ')
            text_add(text, "\\u%04x", *at);
        else
            text_add(text, "%c", *at < 0x80 || is_utf8 ? *at : '?');
    }
    text_add(text, "\"");
}

static void write_float(struct text *text, double value) {
    if (!isfinite(value)) {
        text_add(text, "\"%s\"", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return;
    }
    char digits[32];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value) break;
    }
    /* "-0" would be read back as an integer, which has no sign. */
    text_add(text, "%s", value == 0 && signbit(value) ? "-0.0" : digits);
}

void json_text_elements(struct text *text, mten_dtype dtype, const void *elements, int64_t count) {
    text_add(text, "[");
    for (int64_t i = 0; i < count && !text->failed; i++) {
        mten_scalar value = element_load(dtype, (const char *)elements + i * mten_dtype_bytes(dtype));
        if (i > 0) text_add(text, ",");
        if (value.kind == MTEN_SCALAR_FLOAT)
            write_float(text, value.f);
        else if (value.kind == MTEN_SCALAR_INT)
            text_add(text, "%" PRId64, value.i);
        else
            text_add(text, "%s", value.i ? "true" : "false");
    }
    text_add(text, "]");
}
