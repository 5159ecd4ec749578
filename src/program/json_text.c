/* Writes values as JSON, in the form that programs use. */
#include "program/json_text.h"

#include "kernels/kernels.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void json_text_string(struct text *text, const char *string) {
    bool is_utf8 = text_is_utf8(string);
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

/* Returns whether the text looks like an integer. */
static bool write_float(struct text *text, double value) {
    if (!isfinite(value)) {
        text_add(text, "\"%s\"", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
        return false;
    }
    char digits[40];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value) break;
    }
    /* The user's locale may spell the point in any way. */
    size_t whole = strspn(digits, "-0123456789"), point = strcspn(digits + whole, "e0123456789");
    text_add(text, "%.*s%s%s", (int)whole, digits, point ? "." : "", digits + whole + point);
    return digits[whole] == '\0';
}

static void write_scalar(struct text *text, mten_scalar value, bool keep_kind) {
    if (value.kind == MTEN_SCALAR_INT)
        text_add(text, "%" PRId64, value.i);
    else if (value.kind == MTEN_SCALAR_BOOL)
        text_add(text, "%s", value.i ? "true" : "false");
    else if (value.kind != MTEN_SCALAR_FLOAT)
        text_add(text, "null");
    /* "-0" would be read back as an integer, which has no sign. */
    else if (write_float(text, value.f) && (keep_kind || (value.f == 0 && signbit(value.f))))
        text_add(text, ".0");
}

void json_text_scalar(struct text *text, mten_scalar scalar) {
    write_scalar(text, scalar, true);
}

void json_text_elements(struct text *text, mten_dtype dtype, const void *elements, int64_t count) {
    text_add(text, "[");
    for (int64_t i = 0; i < count && !text->failed; i++) {
        if (i > 0) text_add(text, ",");
        write_scalar(text, element_load(dtype, (const char *)elements + i * mten_dtype_bytes(dtype)), false);
    }
    text_add(text, "]");
}
