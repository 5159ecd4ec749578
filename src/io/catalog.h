/* What a checkpoint, model folder or file holds, and where: tensors by name, each made of pieces in files.
 * Every format is read into this one form. Local. */
#ifndef IO_CATALOG_H
#define IO_CATALOG_H

#include "base/arena.h"
#include "io/file_array.h"

#include <meshten/checkpoint.h>

enum { CATALOG_MAX_FILES = 1 << 16, CATALOG_MAX_PIECES = 1 << 24, CATALOG_MAX_OPEN = 128 };

/* It is opened when it is first read, and must then be as described here. */
struct catalog_file {
    struct file file;
    int64_t bytes, header_bytes;
    uint64_t header_checksum;

    const char *table_path; /* NULL if its blocks have no checksums */
    int64_t block_count;
    uint64_t key;
    struct checksum_reader *checksums; /* while it is open */
};

/* A box of a tensor, stored densely. */
struct catalog_piece {
    const char *name;
    mten_dtype dtype;
    const char *refusal; /* why meshten cannot hold the tensor, which then has no dtype or box; or NULL */
    mten_box box;
    int file;
    int64_t offset, first_block;
    bool column_major, swapped;
};

static inline int64_t catalog_piece_bytes(const struct catalog_piece *piece) {
    return shape_bytes(&piece->box.shape, piece->dtype);
}

/* Its pieces tile it. */
struct catalog_tensor {
    const char *name;
    mten_dtype dtype;
    const char *refusal;
    mten_shape shape;
    int piece_count;
    const struct catalog_piece *pieces;
};

enum catalog_kind { CATALOG_CHECKPOINT, CATALOG_SAFETENSORS, CATALOG_NPY };

/* Start from zero, and free it whatever the status. */
struct catalog {
    const char *path;
    enum catalog_kind kind;
    struct catalog_tensor *tensors; /* by name */
    mten_metadata *metadata;        /* by key */
    struct catalog_piece *pieces;
    struct catalog_file *files;
    int tensor_count, metadata_count, piece_count, file_count, open_count;
    int metadata_room, piece_room, file_room;
    struct arena storage;
};

/* catalog_open.c: finds out what `path` is, or takes it for a .npy file. */
mten_status catalog_open(struct catalog *catalog, const char *path, struct error *error);
mten_status catalog_open_npy(struct catalog *catalog, const char *path, struct error *error);

/* catalog.c */

void catalog_free(struct catalog *catalog);

/* These give NULL for what is not there. */
const struct catalog_tensor *catalog_find(const struct catalog *catalog, const char *name);
const char *catalog_metadata(const struct catalog *catalog, const char *key);

/* Of all elements. A damaged file may claim more than an integer holds. */
double catalog_bytes(const struct catalog *catalog);

/* Equal for catalogs that describe the same. */
uint64_t catalog_fingerprint(const struct catalog *catalog);

/* For the readers of formats. Texts are copied, but for a piece's, which must come from catalog_text. Of
 * equal keys the least value stays. A new file is closed, and its address holds until the next is added. */
const char *catalog_text(struct catalog *catalog, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
mten_status catalog_add_file(struct catalog *catalog, const char *folder, const char *name,
                             struct catalog_file **file, struct error *error);
mten_status catalog_add_piece(struct catalog *catalog, const struct catalog_piece *piece,
                              struct error *error);
mten_status catalog_add_metadata(struct catalog *catalog, const char *key, const char *value,
                                 struct error *error);

/* Groups the pieces into tensors, and checks that they tile them. */
mten_status catalog_finish(struct catalog *catalog, struct error *error);

/* catalog_read.c */

/* Opens a file whose size and header are yet to be learnt. catalog_note_header records the header. */
mten_status catalog_open_unknown(struct catalog *catalog, struct catalog_file *file, struct error *error);
mten_status catalog_note_header(struct catalog_file *file, int64_t header_bytes, struct error *error);

/* Opens a file, unless it is open, and checks its size and header. */
mten_status catalog_need_file(struct catalog *catalog, int index, struct error *error);
void catalog_close_files(struct catalog *catalog);

/* Fails for a tensor that has a refusal. The calls below take no such tensor. */
mten_status catalog_check_usable(const struct catalog *catalog, const struct catalog_tensor *tensor,
                                 struct error *error);

/* Fills dense memory with a box. It may take as much memory again. */
mten_status catalog_read(struct catalog *catalog, const struct catalog_tensor *tensor, const mten_box *box,
                         void *to, struct error *error);

/* About how many bytes of the files that touches. */
int64_t catalog_read_cost(const struct catalog *catalog, const struct catalog_tensor *tensor,
                          const mten_box *box);

/* Puts the tensor's name before the message of a failure, and gives the status. */
mten_status catalog_blame(const char *name, mten_status status, struct error *error);

#endif
