/* Writes values as JSON, in the form that programs use. */
#ifndef PROGRAM_JSON_TEXT_H
#define PROGRAM_JSON_TEXT_H

#include "base/text.h"

#include <meshten/dtype.h>

/* With quotes. If the string is not UTF-8, its bytes outside ASCII become question marks. */
void json_text_string(struct text *text, const char *string);

/* A float keeps its point, and so its kind. What is no scalar becomes null. */
void json_text_scalar(struct text *text, mten_scalar scalar);

/* A flat list of dense host elements, each with enough digits to read it back exactly as a double. */
void json_text_elements(struct text *text, mten_dtype dtype, const void *elements, int64_t count);

#endif
