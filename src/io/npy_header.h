/* The header of a .npy file: a magic string, a version, a length, and a Python dict. */
#ifndef IO_NPY_HEADER_H
#define IO_NPY_HEADER_H

#include "io/file_array.h"

enum { NPY_MAX_DICT_BYTES = 1 << 20, NPY_WRITTEN_HEADER_BYTES = 320 };

/* Whether the file begins with the magic string. */
bool npy_header_begins(const struct file *file);

/* Describes the array of a file of that size, and checks that all of it is there. */
mten_status npy_header_read(const struct file *file, int64_t file_bytes, struct file_array *array,
                            struct error *error);

/* Makes the header of a row-major array in this machine's byte order, and gives its length, which is at most
 * NPY_WRITTEN_HEADER_BYTES. The dtype is not bf16. */
int64_t npy_header_make(mten_dtype dtype, const mten_shape *shape, char *header);

#endif
