/* The spill file: its ranges, and reading and writing them. */
#include "offload/spill.h"

#include "device/spans.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* For file systems that lack O_TMPFILE. */
static int open_and_unlink(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/meshten-spill-XXXXXX", folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0) unlink(path);
    return descriptor;
}

mten_status spill_open(struct spill *spill, const char *folder, struct counters *counters,
                       struct error *error) {
    *spill = (struct spill){.descriptor = -1, .folder = folder, .counters = counters};
    if (!*folder) return MTEN_OK;
    spill->descriptor = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (spill->descriptor < 0) spill->descriptor = open_and_unlink(folder);
    if (spill->descriptor >= 0) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO, "cannot make a spill file in \"%.400s\" (MTEN_SPILL_DIR): %s", folder,
                strerror(errno));
}

void spill_close(struct spill *spill) {
    if (spill_is_open(spill)) close(spill->descriptor);
    free(spill->holes);
}

static void remove_hole(struct spill *spill, int64_t index) {
    spill->hole_count--;
    memmove(spill->holes + index, spill->holes + index + 1,
            (size_t)(spill->hole_count - index) * sizeof *spill->holes);
}

/* If memory runs out the range is not used again, which costs only disk space. */
static void insert_hole(struct spill *spill, int64_t index, struct extent hole) {
    if (spill->hole_count == spill->hole_capacity) {
        int64_t capacity = 2 * spill->hole_capacity + 16;
        struct extent *holes = realloc(spill->holes, (size_t)capacity * sizeof *holes);
        if (!holes) return;
        spill->holes = holes;
        spill->hole_capacity = capacity;
    }
    memmove(spill->holes + index + 1, spill->holes + index,
            (size_t)(spill->hole_count - index) * sizeof hole);
    spill->holes[index] = hole;
    spill->hole_count++;
}

int64_t spill_take(struct spill *spill, int64_t bytes) {
    for (int64_t index = 0; index < spill->hole_count; index++) {
        struct extent hole = spill->holes[index];
        if (hole.bytes < bytes) continue;
        spill->holes[index] = (struct extent){hole.offset + bytes, hole.bytes - bytes};
        if (hole.bytes == bytes) remove_hole(spill, index);
        return hole.offset;
    }
    spill->end += bytes;
    return spill->end - bytes;
}

void spill_give(struct spill *spill, int64_t offset, int64_t bytes) {
    int64_t index = 0, end = offset + bytes;
    while (index < spill->hole_count && spill->holes[index].offset < offset)
        index++;
    if (index < spill->hole_count && spill->holes[index].offset == end) {
        end += spill->holes[index].bytes;
        remove_hole(spill, index);
    }
    if (index > 0 && spill->holes[index - 1].offset + spill->holes[index - 1].bytes == offset) {
        offset = spill->holes[--index].offset;
        remove_hole(spill, index);
    }
    if (end == spill->end)
        spill->end = offset;
    else
        insert_hole(spill, index, (struct extent){offset, end - offset});
}

static mten_status fail_on_file(const struct spill *spill, const char *verb, int64_t bytes, int cause,
                                struct error *error) {
    return FAIL(error, MTEN_ERROR_IO, "cannot %s %" PRId64 " bytes of the spill file in \"%.400s\": %s", verb,
                bytes, spill->folder, strerror(cause));
}

static mten_status pass(const struct spill *spill, bool writing, int64_t offset, char *data, int64_t bytes,
                        struct error *error) {
    struct span span;
    span_begin(&span, spill->cpu, STREAM_HOST, SPAN_COPY, writing ? "to spill file" : "from spill file");
    for (int64_t done = 0; done < bytes;) {
        size_t rest = (size_t)(bytes - done);
        ssize_t passed = writing ? pwrite(spill->descriptor, data + done, rest, offset + done)
                                 : pread(spill->descriptor, data + done, rest, offset + done);
        if (passed < 0 && errno == EINTR) continue;
        if (passed <= 0)
            return fail_on_file(spill, writing ? "write" : "read", bytes, passed ? errno : EIO, error);
        done += passed;
    }
    span_end(&span, bytes); /* one on the host holds nothing, so a failure may skip this */
    *(writing ? &spill->counters->file_written_bytes : &spill->counters->file_read_bytes) += bytes;
    return MTEN_OK;
}

mten_status spill_write(struct spill *spill, int64_t offset, const void *from, int64_t bytes,
                        struct error *error) {
    /* A write past this limit would not fail, but end the process with SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)(offset + bytes) > limit.rlim_cur)
        return fail_on_file(spill, "write", bytes, EFBIG, error);
    return pass(spill, true, offset, (char *)from, bytes, error);
}

mten_status spill_read(struct spill *spill, int64_t offset, void *to, int64_t bytes, struct error *error) {
    return pass(spill, false, offset, to, bytes, error);
}

void spill_read_ahead(const struct spill *spill, int64_t offset, int64_t bytes) {
    posix_fadvise(spill->descriptor, offset, bytes, POSIX_FADV_WILLNEED);
}

mten_status spill_trim(struct spill *spill, struct error *error) {
    if (!spill_is_open(spill)) return MTEN_OK;
    /* Not every file system can punch holes, and then they just keep their space. */
    for (int64_t index = 0; index < spill->hole_count; index++)
        fallocate(spill->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, spill->holes[index].offset,
                  spill->holes[index].bytes);
    int64_t unused_bytes = lseek(spill->descriptor, 0, SEEK_END) - spill->end;
    if (unused_bytes <= 0 || ftruncate(spill->descriptor, spill->end) == 0) return MTEN_OK;
    return fail_on_file(spill, "cut off", unused_bytes, errno, error);
}
