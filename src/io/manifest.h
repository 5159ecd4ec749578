/* A checkpoint's manifest, and the names of its files. docs/checkpoints.md describes the format. */
#ifndef IO_MANIFEST_H
#define IO_MANIFEST_H

#include "base/text.h"
#include "io/catalog.h"

#define MANIFEST_NAME "meshten-checkpoint.json"

struct shard_names {
    char data[64], table[64];
};
struct shard_names manifest_shard_names(int shard);

/* Whether a checkpoint could have a file of that name. */
bool manifest_owns(const char *name);

/* A tensor is cut into a grid of pieces. */
struct manifest_tensor {
    const char *name;
    mten_dtype dtype;
    mten_shape shape;
    mten_shape grid;              /* the pieces along each dim */
    int64_t *cuts[MTEN_MAX_DIMS]; /* where each piece but the first starts */
    int64_t *shards;              /* that hold the pieces, row-major */
};

mten_box manifest_piece_box(const struct manifest_tensor *tensor, int64_t piece);

/* All zero for a rank that wrote none. */
struct manifest_shard {
    int64_t header_bytes;
    uint64_t header_checksum, key;
};

struct manifest {
    struct manifest_tensor *tensors; /* in the order of their data in every shard */
    struct manifest_shard *shards;
    mten_metadata *metadata;
    int tensor_count, shard_count, metadata_count;
};

/* The caller frees the text whatever the status. */
mten_status manifest_make(const struct manifest *manifest, struct text *text, struct error *error);

/* Adds the last member, which is the checksum of the text before it, and the closing brace. */
void manifest_seal(struct text *text);

/* Adds the files, which lie in `folder`, the pieces and the metadata. It opens no file. */
mten_status manifest_read(const char *text, int64_t bytes, const char *folder, struct catalog *catalog,
                          struct error *error);

#endif
