/* Tokens. Characters are classed here, not by ctype.h, so that the caller's locale plays no part. */
#include "mesh/scan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The bytes of the space there, or 0. A no-break space and a byte-order mark come with pasted text, unseen.
 */
static size_t space_at(const char *text) {
    if (strncmp(text, "\xc2\xa0", 2) == 0) return 2;
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0) return 3;
    return *text && strchr(" \t\r\n", *text);
}

static void skip_spaces(const char **cursor) {
    for (size_t bytes; (bytes = space_at(*cursor)) > 0;)
        *cursor += bytes;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

int scan_lower_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool starts_name(char c) {
    return (scan_lower_case(c) >= 'a' && scan_lower_case(c) <= 'z') || c == '_' || (unsigned char)c >= 0x80;
}

static bool continues_name(const char *text) {
    return (starts_name(*text) || is_digit(*text) || *text == '-' || *text == '.') && !space_at(text);
}

bool scan_at_end(const char **cursor) {
    skip_spaces(cursor);
    return **cursor == '\0';
}

bool scan_char(const char **cursor, char wanted) {
    skip_spaces(cursor);
    if (scan_lower_case(**cursor) != wanted) return false;
    ++*cursor;
    return true;
}

size_t scan_name(const char **cursor) {
    skip_spaces(cursor);
    const char *name = *cursor;
    if (!starts_name(*name)) return 0;
    size_t length = 1;
    while (continues_name(name + length))
        length++;
    *cursor += length;
    return length;
}

bool scan_word(const char **cursor, const char *word) {
    const char *end = *cursor;
    size_t length = scan_name(&end);
    if (length != strlen(word)) return false;
    const char *name = end - length;
    for (size_t i = 0; i < length; i++)
        if (scan_lower_case(name[i]) != scan_lower_case(word[i])) return false;
    *cursor = end;
    return true;
}

mten_status scan_integer(const char **cursor, const char *what, int64_t low, int64_t high, int64_t *value,
                         struct error *error) {
    skip_spaces(cursor);
    const char *start = *cursor;
    if (!is_digit(start[*start == '-'])) return scan_expected(start, what, error);
    char *end = NULL;
    errno = 0;
    *value = strtoll(start, &end, 10);
    if (errno != 0 || *value < low || *value > high)
        return FAIL_ARGUMENT(error, "%.*s is out of range for %s", end - start < 40 ? (int)(end - start) : 40,
                             start, what);
    *cursor = end;
    return MTEN_OK;
}

mten_status scan_expected(const char *cursor, const char *what, struct error *error) {
    if (scan_at_end(&cursor)) return FAIL_ARGUMENT(error, "expected %s at the end", what);
    return FAIL_ARGUMENT(error, "expected %s at \"%.24s\"", what, cursor);
}
