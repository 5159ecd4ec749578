/* Parses JSON so that a lack of memory is always noticed.
 *
 * Jansson collects each token in a buffer that doubles and never shrinks. If it cannot grow, the parser drops
 * the character and goes on, to a wrong value, a failed assertion or a read past the end. So the object is
 * given a first member, the primer, whose key is longer than any token. All growth then happens within that
 * key, and the input ends before its closing quote if an allocation has failed. */
#include "io/json.h"

#include "base/util.h"

#include <errno.h>
#include <string.h>

enum { FIRST_BUFFER_BYTES = 16, SPARE_BYTES = 8 /* for quotes, or what is read past a token */ };

enum { OPENING, QUOTE, KEY, CLOSING, REST, STRETCHES };

struct input {
    struct stretch {
        const char *text; /* NULL for the primer's key */
        int64_t bytes;
    } stretches[STRETCHES];
    int at;
    bool starved;
};

static int64_t skip_spaces(const char *text, int64_t at, int64_t bytes) {
    while (at < bytes && text[at] && strchr(" \t\n\r", text[at]))
        at++;
    return at;
}

/* Or more, in malformed text. */
static int64_t longest_token(const char *text, int64_t bytes) {
    int64_t longest = 0, start = 0;
    bool quoted = false;
    for (int64_t at = 0; at < bytes; at++) {
        char c = text[at];
        if (c == '"')
            quoted = !quoted;
        else if (quoted)
            at += c == '\\';
        else if (c == ',' || c == ':' || c == ' ' || c == '\n')
            start = at + 1;
        longest = max_i64(longest, at + 1 - start);
    }
    return longest;
}

/* The key stops short of the buffer's end, so that its closing quote needs no growth. */
static int64_t choose_key_bytes(const char *text, int64_t bytes) {
    int64_t buffer_bytes = FIRST_BUFFER_BYTES, needed = longest_token(text, bytes) + SPARE_BYTES;
    while (buffer_bytes < needed)
        buffer_bytes *= 2;
    return buffer_bytes - SPARE_BYTES;
}

/* Jansson asks for more only when it has consumed all that it was given. */
static size_t feed(void *room, size_t room_bytes, void *source) {
    struct input *input = source;
    while (input->at < REST && input->stretches[input->at].bytes == 0)
        input->at++;
    input->starved |= input->at == CLOSING && errno == ENOMEM;
    if (input->starved) return 0;
    struct stretch *stretch = &input->stretches[input->at];
    size_t bytes = (size_t)min_i64(stretch->bytes, (int64_t)room_bytes);
    if (stretch->text) {
        memcpy(room, stretch->text, bytes);
        stretch->text += bytes;
    } else {
        memset(room, 'x', bytes);
    }
    stretch->bytes -= (int64_t)bytes;
    return bytes;
}

mten_status io_json_load(const char *text, int64_t bytes, json_t **value, json_error_t *fault,
                         struct error *error) {
    int64_t inside = skip_spaces(text, 0, bytes) + 1;
    *value = json_null();
    if (inside > bytes || text[inside - 1] != '{') return MTEN_OK;
    int64_t first = skip_spaces(text, inside, bytes), key_bytes = choose_key_bytes(text, bytes);
    const char *closing = first < bytes && text[first] == '}' ? "\":0 " : "\":0,";
    int64_t closing_bytes = (int64_t)strlen(closing), primer_bytes = 1 + key_bytes + closing_bytes;
    struct input input = {.stretches = {[OPENING] = {text, inside},
                                        [QUOTE] = {"\"", 1},
                                        [KEY] = {NULL, key_bytes},
                                        [CLOSING] = {closing, closing_bytes},
                                        [REST] = {text + inside, bytes - inside}}};
    errno = 0;
    *value = json_load_callback(feed, &input, JSON_REJECT_DUPLICATES, fault);
    if (*value) {
        json_object_del(*value, json_object_iter_key(json_object_iter(*value)));
        return MTEN_OK;
    }
    /* Jansson reports most of its failed allocations as bad syntax, or with no text. */
    if (input.starved || errno == ENOMEM || !*fault->text ||
        json_error_code(fault) == json_error_out_of_memory)
        return FAIL_MEMORY(error);
    fault->position = (int)(fault->position - primer_bytes);
    if (fault->line == 1) fault->column = (int)(fault->column - primer_bytes);
    return MTEN_OK;
}
