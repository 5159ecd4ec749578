/* Runs whole programs: reads the file, and parses and executes it line by line. */
#include "program/program.h"

#include "io/shared_file.h"
#include "program/replay.h"

#include <stdlib.h>
#include <string.h>

static mten_status run_line(struct replay *replay, const char *line, size_t bytes) {
    struct instruction instruction;
    mten_status status = instruction_parse(line, bytes, &instruction, &replay->output.context->error);
    if (status == MTEN_OK) status = replay_execute(replay, &instruction);
    instruction_free(&instruction);
    return status;
}

static mten_status report(const struct output *output, int64_t line, mten_status status) {
    if (status == MTEN_OK) return status;
    /* Such a failure may have struck outside any public call, and then the peers do not know of it yet. */
    if (status_poisons(status) && !output->context->poison.status && mten_context_size(output->context) > 1)
        context_report(output->context, "run", status);
    output_failure(output, line);
    return status;
}

mten_status program_run_text(mten_context *context, const char *name, const char *text, size_t bytes,
                             FILE *file) {
    static const char byte_order_mark[] = {'\xef', '\xbb', '\xbf'};
    bool marked =
        bytes >= sizeof byte_order_mark && memcmp(text, byte_order_mark, sizeof byte_order_mark) == 0;
    struct replay replay;
    replay_init(&replay, (struct output){context, name, file});
    mten_status status = MTEN_OK;
    int64_t line = 0;
    for (size_t at = marked ? sizeof byte_order_mark : 0; at < bytes && status == MTEN_OK; line++) {
        const char *end = memchr(text + at, '\n', bytes - at);
        size_t length = end ? (size_t)(end - (text + at)) : bytes - at;
        status = run_line(&replay, text + at, length);
        at += length + 1;
    }
    /* Work that fails late belongs to this program, not to the next. */
    if (status == MTEN_OK) status = mten_sync(context);
    replay_free(&replay);
    return report(&replay.output, line, status);
}

struct contents {
    char *data;
    size_t bytes;
};

/* A program is text, so one call reads it all: it stops only at a zero byte, as in a binary file. */
static mten_status read_file(const char *path, struct contents *contents, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file) return file_fail("open", path, error);
    size_t capacity = 0;
    ssize_t bytes = getdelim(&contents->data, &capacity, '\0', file);
    mten_status status =
        ferror(file) || (bytes < 0 && !feof(file)) ? file_fail("read", path, error) : MTEN_OK;
    fclose(file);
    TRY(status);
    contents->bytes = bytes < 0 ? 0 : (size_t)bytes;
    if (bytes > 0 && contents->data[bytes - 1] == '\0')
        return FAIL(error, MTEN_ERROR_IO, "%s is not UTF-8 text: byte %zd is zero", path, bytes);
    return MTEN_OK;
}

static mten_status read_alike(mten_context *context, const char *path, struct contents *contents) {
    mten_status status = read_file(path, contents, &context->error);
    return shared_file_agree(context->comm, path, status, contents->data, contents->bytes, &context->error);
}

mten_status program_run_file(mten_context *context, const char *path, FILE *file) {
    struct contents contents = {0};
    mten_status status = context_enter(context);
    if (status == MTEN_OK) status = context_leave(context, "run", read_alike(context, path, &contents));
    if (status == MTEN_OK)
        status = program_run_text(context, path, contents.data, contents.bytes, file);
    else
        output_failure(&(struct output){context, path, file}, 0);
    free(contents.data);
    return status;
}
