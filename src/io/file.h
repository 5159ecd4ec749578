/* An open regular file, read and written at offsets. Every failure is MTEN_ERROR_IO and names the file.
 * Local. */
#ifndef IO_FILE_H
#define IO_FILE_H

#include "base/error.h"

#include <stdint.h>

struct file {
    int descriptor;   /* -1 when closed */
    const char *name; /* for messages; borrowed */
};

/* Records "cannot <verb> <name>: <errno's text>". */
mten_status file_fail(const char *verb, const char *name, struct error *error);

/* Opens for reading and gives the size. Close the file whatever the status. */
mten_status file_open(const char *path, struct file *file, int64_t *bytes, struct error *error);
void file_close(struct file *file);

/* All the bytes, or a failure. */
mten_status file_read(const struct file *file, int64_t offset, void *to, int64_t bytes, struct error *error);
mten_status file_write(const struct file *file, int64_t offset, const void *from, int64_t bytes,
                       struct error *error);

#endif
