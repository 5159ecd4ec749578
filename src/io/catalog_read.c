/* Reads boxes of a catalog's tensors, and keeps a bounded number of its files open. */
#include "io/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

mten_status catalog_blame(const char *name, mten_status status, struct error *error) {
    if (status != MTEN_OK) error_prefix(error, "tensor '%.200s'", name);
    return status;
}

static void close_file(struct catalog_file *file) {
    file_close(&file->file);
    if (file->checksums) file_close(&file->checksums->table);
    free(file->checksums);
    file->checksums = NULL;
}

void catalog_close_files(struct catalog *catalog) {
    for (int i = 0; i < catalog->file_count; i++)
        close_file(&catalog->files[i]);
    catalog->open_count = 0;
}

static mten_status open_counted(struct catalog *catalog, struct catalog_file *file, int64_t *bytes,
                                struct error *error) {
    if (catalog->open_count == CATALOG_MAX_OPEN) catalog_close_files(catalog);
    catalog->open_count++;
    return file_open(file->file.name, &file->file, bytes, error);
}

mten_status catalog_open_unknown(struct catalog *catalog, struct catalog_file *file, struct error *error) {
    return open_counted(catalog, file, &file->bytes, error);
}

static mten_status hash_header(const struct catalog_file *file, uint64_t *checksum, struct error *error) {
    char *header;
    TRY(file_read_new(&file->file, 0, file->header_bytes, &header, error));
    *checksum = XXH3_64bits(header, (size_t)file->header_bytes);
    free(header);
    return MTEN_OK;
}

mten_status catalog_note_header(struct catalog_file *file, int64_t header_bytes, struct error *error) {
    file->header_bytes = header_bytes;
    return hash_header(file, &file->header_checksum, error);
}

static mten_status check_size(const struct file *file, int64_t bytes, int64_t expected, struct error *error) {
    if (bytes == expected) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO, "%.600s is %s: it has %" PRId64 " bytes, not %" PRId64, file->name,
                bytes < expected ? "cut short or was replaced" : "damaged or was replaced", bytes, expected);
}

static mten_status open_table(struct catalog_file *file, struct error *error) {
    struct checksum_reader *reader = file->checksums = calloc(1, sizeof *reader);
    if (!reader) return FAIL_MEMORY(error);
    reader->count = file->block_count;
    reader->key = file->key;
    int64_t bytes = 0;
    TRY(file_open(file->table_path, &reader->table, &bytes, error));
    return check_size(&reader->table, bytes, file->block_count * (int64_t)sizeof reader->key, error);
}

static mten_status open_known(struct catalog *catalog, struct catalog_file *file, struct error *error) {
    int64_t bytes = 0;
    uint64_t checksum;
    TRY(open_counted(catalog, file, &bytes, error));
    TRY(check_size(&file->file, bytes, file->bytes, error));
    TRY(hash_header(file, &checksum, error));
    if (checksum != file->header_checksum)
        return FAIL(error, MTEN_ERROR_IO,
                    "%.600s is damaged or was replaced: its header does not match its checksum",
                    file->file.name);
    return file->table_path ? open_table(file, error) : MTEN_OK;
}

mten_status catalog_need_file(struct catalog *catalog, int index, struct error *error) {
    struct catalog_file *file = &catalog->files[index];
    mten_status status = file->file.descriptor >= 0 ? MTEN_OK : open_known(catalog, file, error);
    if (status != MTEN_OK) close_file(file);
    return status;
}

mten_status catalog_check_usable(const struct catalog *catalog, const struct catalog_tensor *tensor,
                                 struct error *error) {
    if (!tensor->refusal) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO, "in %.600s it has %s, which is not supported",
                catalog->files[tensor->pieces->file].file.name, tensor->refusal);
}

/* `inner`, counted from the start of `outer`. */
static mten_box relative(const mten_box *outer, const mten_box *inner) {
    mten_box box = *inner;
    for (int dim = 0; dim < box.shape.ndim; dim++)
        box.start[dim] -= outer->start[dim];
    return box;
}

/* The array points to `range` if the piece has checksums. */
static struct file_array array_of(const struct catalog *catalog, const struct catalog_piece *piece,
                                  struct checksum_range *range) {
    const struct catalog_file *file = &catalog->files[piece->file];
    int64_t bytes = catalog_piece_bytes(piece);
    *range = (struct checksum_range){file->checksums, piece->offset, bytes, piece->first_block};
    return (struct file_array){&file->file,
                               piece->offset,
                               piece->dtype,
                               piece->box.shape,
                               piece->column_major,
                               piece->swapped,
                               file->table_path ? range : NULL};
}

/* `common` is what the piece has of `box`, which `to` holds. */
static mten_status read_piece(struct catalog *catalog, const struct catalog_piece *piece,
                              const mten_box *common, const mten_box *box, char *to, struct error *error) {
    TRY(catalog_need_file(catalog, piece->file, error));
    struct checksum_range range;
    const struct file_array array = array_of(catalog, piece, &range);
    const mten_box in_piece = relative(&piece->box, common), in_box = relative(box, common);
    int64_t strides[MTEN_MAX_DIMS], element_bytes = mten_dtype_bytes(piece->dtype);
    strides_dense(&box->shape, strides);
    if (strides_are_dense(&common->shape, strides))
        return file_array_read(&array, &in_piece, to + box_offset(box, strides, common) * element_bytes,
                               error);
    void *dense = malloc((size_t)(shape_elements(&common->shape) * element_bytes));
    if (!dense) return FAIL_MEMORY(error);
    mten_status status = file_array_read(&array, &in_piece, dense, error);
    if (status == MTEN_OK) file_array_place(piece->dtype, &box->shape, &in_box, dense, to);
    free(dense);
    return status;
}

mten_status catalog_read(struct catalog *catalog, const struct catalog_tensor *tensor, const mten_box *box,
                         void *to, struct error *error) {
    mten_box common;
    for (int i = 0; i < tensor->piece_count; i++)
        if (box_intersect(&tensor->pieces[i].box, box, &common))
            TRY(read_piece(catalog, &tensor->pieces[i], &common, box, to, error));
    return MTEN_OK;
}

int64_t catalog_read_cost(const struct catalog *catalog, const struct catalog_tensor *tensor,
                          const mten_box *box) {
    int64_t bytes = 0;
    mten_box common;
    for (const struct catalog_piece *piece = tensor->pieces; piece < tensor->pieces + tensor->piece_count;
         piece++) {
        if (!box_intersect(&piece->box, box, &common)) continue;
        struct checksum_range range;
        const struct file_array array = array_of(catalog, piece, &range);
        const mten_box in_piece = relative(&piece->box, &common);
        bytes += file_array_cost(&array, &in_piece);
    }
    return bytes;
}
