/* The header of a safetensors file: a length, and JSON that says where each tensor lies. A shard in PyTorch's
 * layout also says where each lies in its whole tensor. */
#ifndef IO_SAFETENSORS_H
#define IO_SAFETENSORS_H

#include "io/json.h"

#define SAFETENSORS_METADATA "__metadata__"

enum { SAFETENSORS_LENGTH_BYTES = 8 };

/* Adds the pieces and metadata of the catalog's newest file, which is open. With a `weight_map`, only those
 * tensors count that it maps to `file_name`. */
mten_status safetensors_read(struct catalog *catalog, const json_t *weight_map, const char *file_name,
                             struct error *error);

/* Tensors are stored with the widest elements first, which aligns them all. */
int safetensors_order(mten_dtype a_dtype, const char *a_name, mten_dtype b_dtype, const char *b_name);

struct safetensors_contents {
    struct catalog_piece *pieces; /* in the order of their data, with a name, dtype and box each */
    int piece_count;
    const mten_metadata *metadata;
    int metadata_count;
    bool shard; /* of a checkpoint */
};

/* Makes a header, which the caller frees, and sets the offsets of the pieces. */
mten_status safetensors_make(const struct safetensors_contents *contents, char **header, int64_t *bytes,
                             struct error *error);

#endif
