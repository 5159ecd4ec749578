/* GPT-2's tokens as text. The first 256 are bytes: the printable ones in order, and then the others. In
 * merges.txt a printable byte is the character of that code, and the others are those from U+0100 on. */
#include "vocabulary.h"

#include <string.h>

enum { PRINTABLE_COUNT = 188 };

bool vocabulary_read(mten_context *context, const char *folder, struct vocabulary *vocabulary) {
    return file_open(context, folder, "merges.txt", &vocabulary->merges);
}

void vocabulary_free(struct vocabulary *vocabulary) {
    file_close(&vocabulary->merges);
}

static bool is_printable(int byte) {
    return (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
}

static int nth_byte(bool printable, int64_t index) {
    for (int byte = 0; byte < 256; byte++)
        if (is_printable(byte) == printable && index-- == 0) return byte;
    return '?';
}

/* A line is two earlier tokens with a space between them, in UTF-8 of one or two bytes a character. */
static void print_line(const unsigned char *at, const unsigned char *end, FILE *file) {
    for (; at < end && *at != '\n'; at++) {
        int code = *at;
        if (code >= 0xc0 && at + 1 < end) code = (code & 0x1f) << 6 | (*++at & 0x3f);
        if (code > ' ') fputc(code < 0x100 ? code : nth_byte(false, code - 0x100), file);
    }
}

void vocabulary_print(const struct vocabulary *vocabulary, int64_t token, FILE *file) {
    const unsigned char *at = vocabulary->merges.bytes;
    if (!at || token < 256) {
        bool printable = token < PRINTABLE_COUNT;
        fputc(!at ? (int)token : nth_byte(printable, printable ? token : token - PRINTABLE_COUNT), file);
        return;
    }
    const unsigned char *end = at + vocabulary->merges.size;
    for (int64_t skipped = 255; skipped < token && at < end; skipped++) { /* the first line is a heading */
        const unsigned char *newline = memchr(at, '\n', (size_t)(end - at));
        at = newline ? newline + 1 : end;
    }
    if (at == end) fputs("<|endoftext|>", file);
    print_line(at, end, file);
}
