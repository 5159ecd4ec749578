/* Tokens. Characters are classed here, not by ctype.h, so that the caller's locale plays no part. */
#include "mesh/scan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void skip_spaces(const char **cursor) {
    *cursor += strspn(*cursor, " \t\r\n");
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static int lower_case(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool starts_name(char c) {
    return (lower_case(c) >= 'a' && lower_case(c) <= 'z') || c == '_' || (unsigned char)c >= 0x80;
}

bool scan_at_end(const char **cursor) {
    skip_spaces(cursor);
    return **cursor == '\0';
}

bool scan_char(const char **cursor, char wanted) {
    skip_spaces(cursor);
    if (lower_case(**cursor) != wanted) return false;
    ++*cursor;
    return true;
}

size_t scan_name(const char **cursor) {
    skip_spaces(cursor);
    const char *name = *cursor;
    if (!starts_name(*name)) return 0;
    size_t length = 1;
    while (starts_name(name[length]) || is_digit(name[length]) || name[length] == '-' || name[length] == '.')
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
        if (lower_case(name[i]) != lower_case(word[i])) return false;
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
