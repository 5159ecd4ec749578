/* The tokens of the text forms of meshes and placements. Each call skips spaces, and moves the cursor past a
 * token only if it finds one. */
#ifndef MESH_SCAN_H
#define MESH_SCAN_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

bool scan_at_end(const char **cursor);
bool scan_char(const char **cursor, char wanted);

/* A whole name that equals `word` in any letter case. */
bool scan_word(const char **cursor, const char *word);

/* A letter or "_", then any of those, digits, "-" and "."; bytes outside ASCII count as letters. Gives the
 * length, or 0. The name ends at the cursor. */
size_t scan_name(const char **cursor);

/* A decimal integer from `low` to `high`; `what` names it in the message. */
mten_status scan_integer(const char **cursor, const char *what, int64_t low, int64_t high, int64_t *value,
                         struct error *error);

/* Fails with "expected <what> at ...", quoting the text at the cursor. */
mten_status scan_expected(const char *cursor, const char *what, struct error *error);

int scan_lower_case(char c);

#endif
