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

/* Reads into new memory, which ends with a zero behind the bytes and which the caller frees. */
mten_status file_read_new(const struct file *file, int64_t offset, int64_t bytes, char **text,
                          struct error *error);

/* Opens a file that must be new, for writing. The caller has set its name for messages. */
mten_status file_create_in(const char *folder, const char *name, struct file *file, struct error *error);

/* Returns when what was written is on the disk. */
mten_status file_sync(const struct file *file, struct error *error);

/* The same for the names in the folder that holds `path`, where the file system can. Sets errno if it fails.
 */
bool file_sync_folder_of(const char *path);

/* Of "a/b/c" that is 4, and of "c" 0. */
int file_folder_length(const char *path);

/* A symbolic link counts, wherever it leads. */
bool file_exists_in(const char *folder, const char *name);

/* Puts the file's name before the message of a failure, and gives the status. */
static inline mten_status file_blame(const char *name, mten_status status, struct error *error) {
    if (status != MTEN_OK) error_prefix(error, "%s", name);
    return status;
}

#endif
