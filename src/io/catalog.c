/* Builds a catalog from pieces, and looks things up in it. */
#include "io/catalog.h"

#include "base/array.h"
#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

void catalog_free(struct catalog *catalog) {
    catalog_close_files(catalog);
    free(catalog->metadata);
    free(catalog->pieces);
    free(catalog->files);
    arena_free(&catalog->storage);
    *catalog = (struct catalog){0};
}

const char *catalog_text(struct catalog *catalog, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : arena_take(&catalog->storage, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

mten_status catalog_add_file(struct catalog *catalog, const char *folder, const char *name,
                             struct catalog_file **file, struct error *error) {
    if (catalog->file_count == CATALOG_MAX_FILES)
        return FAIL(error, MTEN_ERROR_IO, "%.700s has more than %d files", catalog->path, CATALOG_MAX_FILES);
    const char *path = catalog_text(catalog, "%s%s%s", folder, *folder ? "/" : "", name);
    if (!path) return FAIL_MEMORY(error);
    struct catalog_file *files =
        array_with_room(catalog->files, catalog->file_count, &catalog->file_room, sizeof *files);
    if (!files) return FAIL_MEMORY(error);
    catalog->files = files;
    *file = &files[catalog->file_count++];
    **file = (struct catalog_file){.file = {-1, path}};
    return MTEN_OK;
}

mten_status catalog_add_piece(struct catalog *catalog, const struct catalog_piece *piece,
                              struct error *error) {
    if (catalog->piece_count == CATALOG_MAX_PIECES)
        return FAIL(error, MTEN_ERROR_IO, "there are more than %d pieces of tensors", CATALOG_MAX_PIECES);
    struct catalog_piece *pieces =
        array_with_room(catalog->pieces, catalog->piece_count, &catalog->piece_room, sizeof *pieces);
    if (!pieces) return FAIL_MEMORY(error);
    catalog->pieces = pieces;
    pieces[catalog->piece_count++] = *piece;
    return MTEN_OK;
}

mten_status catalog_add_metadata(struct catalog *catalog, const char *key, const char *value,
                                 struct error *error) {
    if (catalog->metadata_count == CATALOG_MAX_PIECES)
        return FAIL(error, MTEN_ERROR_IO, "there are more than %d items of metadata", CATALOG_MAX_PIECES);
    mten_metadata item = {catalog_text(catalog, "%s", key), catalog_text(catalog, "%s", value)};
    if (!item.key || !item.value) return FAIL_MEMORY(error);
    mten_metadata *items =
        array_with_room(catalog->metadata, catalog->metadata_count, &catalog->metadata_room, sizeof *items);
    if (!items) return FAIL_MEMORY(error);
    catalog->metadata = items;
    items[catalog->metadata_count++] = item;
    return MTEN_OK;
}

/* For tensors, pieces and metadata, which all begin with their name. */
static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int compare_metadata(const void *a, const void *b) {
    int order = compare_names(a, b);
    return order ? order : strcmp(((const mten_metadata *)a)->value, ((const mten_metadata *)b)->value);
}

static int compare_pieces(const void *first, const void *second) {
    const struct catalog_piece *a = first, *b = second;
    int order = compare_names(a, b);
    for (int dim = 0; dim < MTEN_MAX_DIMS && order == 0; dim++)
        order = (a->box.start[dim] > b->box.start[dim]) - (a->box.start[dim] < b->box.start[dim]);
    return order ? order : a->file - b->file;
}

static void sort_metadata(struct catalog *catalog) {
    mten_metadata *items = catalog->metadata;
    if (!items) return;
    qsort(items, (size_t)catalog->metadata_count, sizeof *items, compare_metadata);
    int kept = 0;
    for (int i = 0; i < catalog->metadata_count; i++)
        if (kept == 0 || compare_names(&items[kept - 1], &items[i]) != 0) items[kept++] = items[i];
    catalog->metadata_count = kept;
}

static mten_status fail_pair(const struct catalog *catalog, const struct catalog_piece *a,
                             const struct catalog_piece *b, const char *fault, struct error *error) {
    return FAIL(error, MTEN_ERROR_IO, "its pieces in %.300s and %.300s %s", catalog->files[a->file].file.name,
                catalog->files[b->file].file.name, fault);
}

/* The pieces are sorted by their starts. So along the first dim in which those differ, the search for a piece
 * that overlaps one ends at the first that starts behind it. */
static mten_status check_apart(const struct catalog *catalog, const struct catalog_tensor *tensor,
                               struct error *error) {
    const struct catalog_piece *first = tensor->pieces, *end = first + tensor->piece_count;
    int dim = 0;
    while (dim < tensor->shape.ndim && first->box.start[dim] == end[-1].box.start[dim])
        dim++;
    mten_box common;
    for (const struct catalog_piece *a = first; a < end; a++)
        for (const struct catalog_piece *b = a + 1; b < end; b++) {
            if (dim < tensor->shape.ndim && b->box.start[dim] >= a->box.start[dim] + a->box.shape.length[dim])
                break;
            if (box_intersect(&a->box, &b->box, &common)) return fail_pair(catalog, a, b, "overlap", error);
        }
    return MTEN_OK;
}

/* The shape is the least that holds all pieces. */
static mten_status measure(const struct catalog *catalog, struct catalog_tensor *tensor,
                           struct error *error) {
    const struct catalog_piece *first = tensor->pieces, *end = first + tensor->piece_count;
    mten_shape *shape = &tensor->shape;
    shape->ndim = first->box.shape.ndim;
    for (const struct catalog_piece *piece = first; piece < end; piece++) {
        if (piece->dtype != first->dtype || piece->box.shape.ndim != shape->ndim)
            return fail_pair(catalog, first, piece, "differ in dtype or in the number of dims", error);
        for (int dim = 0; dim < shape->ndim; dim++)
            shape->length[dim] =
                max_i64(shape->length[dim], piece->box.start[dim] + piece->box.shape.length[dim]);
    }
    if (tensor->refusal) return MTEN_OK;
    if (shape_check(shape, error) != MTEN_OK)
        return FAIL(error, MTEN_ERROR_IO, "in %.300s: %s", catalog->path, error->message);
    TRY(check_apart(catalog, tensor, error));
    int64_t covered = 0;
    for (const struct catalog_piece *piece = first; piece < end; piece++)
        covered += shape_elements(&piece->box.shape);
    if (covered == shape_elements(shape)) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO, "a shard is missing: the pieces in %.500s leave a hole in %s",
                catalog->path, shape_text(shape).text);
}

mten_status catalog_finish(struct catalog *catalog, struct error *error) {
    sort_metadata(catalog);
    struct catalog_piece *pieces = catalog->pieces;
    if (pieces) qsort(pieces, (size_t)catalog->piece_count, sizeof *pieces, compare_pieces);
    size_t names = 0;
    for (int i = 0; pieces && i < catalog->piece_count; i++)
        names += i == 0 || compare_names(&pieces[i - 1], &pieces[i]) != 0;
    catalog->tensors = arena_take(&catalog->storage, names, sizeof *catalog->tensors);
    if (!catalog->tensors) return FAIL_MEMORY(error);
    for (int first = 0, end = 0; pieces && first < catalog->piece_count; first = end) {
        const struct catalog_piece *piece = &pieces[first];
        while (end < catalog->piece_count && compare_names(piece, &pieces[end]) == 0)
            end++;
        struct catalog_tensor *tensor = &catalog->tensors[catalog->tensor_count++];
        *tensor = (struct catalog_tensor){piece->name, piece->dtype, piece->refusal, {0}, end - first, piece};
        TRY(catalog_blame(tensor->name, measure(catalog, tensor, error), error));
    }
    return MTEN_OK;
}

const struct catalog_tensor *catalog_find(const struct catalog *catalog, const char *name) {
    if (!name || catalog->tensor_count == 0) return NULL;
    return bsearch(&name, catalog->tensors, (size_t)catalog->tensor_count, sizeof *catalog->tensors,
                   compare_names);
}

const char *catalog_metadata(const struct catalog *catalog, const char *key) {
    if (!key || catalog->metadata_count == 0) return NULL;
    const mten_metadata *item =
        bsearch(&key, catalog->metadata, (size_t)catalog->metadata_count, sizeof *item, compare_names);
    return item ? item->value : NULL;
}

double catalog_bytes(const struct catalog *catalog) {
    double bytes = 0;
    for (int i = 0; i < catalog->piece_count; i++)
        bytes += (double)catalog_piece_bytes(&catalog->pieces[i]);
    return bytes;
}

static uint64_t mix_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

/* The headers say all that there is to a file that has no manifest, and a manifest's keys stand for the data.
 */
uint64_t catalog_fingerprint(const struct catalog *catalog) {
    uint64_t hash = catalog->kind;
    for (int i = 0; i < catalog->file_count; i++) {
        const uint64_t facts[] = {catalog->files[i].header_checksum, catalog->files[i].key};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    for (int i = 0; i < catalog->tensor_count && catalog->kind != CATALOG_NPY; i++)
        hash = mix_text(hash, catalog->tensors[i].name);
    for (int i = 0; i < catalog->metadata_count; i++)
        hash = mix_text(mix_text(hash, catalog->metadata[i].key), catalog->metadata[i].value);
    return hash;
}
