/* Reads the JSON values of a program's line into C values. A message says what was wanted and what was found;
 * the caller adds the key. Lists and strings are copied into the arena. */
#ifndef PROGRAM_FIELD_H
#define PROGRAM_FIELD_H

#include "program/instruction.h"

#include <jansson.h>

enum { FIELD_NAME_BYTES = 4096 }; /* a name or a path, with its zero */

/* A word of the format, such as an op or a key, in lower case and with no spaces round it. It is empty for
 * NULL, and for what is not one short word. */
struct word {
    char text[32];
};
struct word field_word(const char *text);

mten_status field_bool(const json_t *json, bool *value, struct error *error);
mten_status field_int(const json_t *json, int64_t *value, struct error *error);
mten_status field_name(const json_t *json, struct arena *arena, const char **name, struct error *error);
mten_status field_device(const json_t *json, mten_device *device, struct error *error);

/* A number, a boolean, or one of "nan", "inf" and "-inf". */
mten_status field_scalar(const json_t *json, mten_scalar *scalar, struct error *error);
mten_status field_input(const json_t *json, struct arena *arena, struct instruction_input *input,
                        struct error *error);

/* {"bytes":"00ff"} */
mten_status field_plain(const json_t *json, struct arena *arena, struct instruction_input *input,
                        struct error *error);

/* Checks that `json` is a list, and gives zeroed room for its items and `spare` more. */
mten_status field_list(const json_t *json, size_t item_bytes, int spare, struct arena *arena, int *count,
                       void **items, struct error *error);
mten_status field_names(const json_t *json, struct arena *arena, int *count, const char ***names,
                        struct error *error);
mten_status field_ints(const json_t *json, struct arena *arena, int *count, const int **values,
                       struct error *error);

/* A flat list of scalars, each of which the dtype can hold. */
mten_status field_data(const json_t *json, mten_dtype dtype, struct arena *arena,
                       struct instruction_data *data, struct error *error);

/* Sets one of the instruction's attributes. */
mten_status field_attribute(const json_t *json, const struct attribute *attribute,
                            struct instruction *instruction, struct error *error);

#endif
