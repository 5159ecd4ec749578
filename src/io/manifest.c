/* Reads and makes a checkpoint's manifest. */
#include "io/manifest.h"

#include "base/util.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define FORMAT "meshten-checkpoint"
#define SHARD_PREFIX "shard-"
#define SEAL "\"checksum\":\"%s\"}\n"

enum { VERSION = 1, HEX_DIGITS = 16, SEAL_BYTES = sizeof SEAL - sizeof "%s" + HEX_DIGITS };

/* Far more than any file has, and small enough that adding a tensor cannot overflow. */
#define MAX_SHARD_BYTES (INT64_C(1) << 62)

struct shard_names manifest_shard_names(int shard) {
    struct shard_names names;
    snprintf(names.data, sizeof names.data, SHARD_PREFIX "%05d-model-00001-of-00001.safetensors", shard + 1);
    snprintf(names.table, sizeof names.table, SHARD_PREFIX "%05d.checksums", shard + 1);
    return names;
}

bool manifest_owns(const char *name) {
    if (strncmp(name, SHARD_PREFIX, strlen(SHARD_PREFIX)) != 0) return strcmp(name, MANIFEST_NAME) == 0;
    long number = strtol(name + strlen(SHARD_PREFIX), NULL, 10);
    if (number < 1 || number > CATALOG_MAX_FILES) return false;
    struct shard_names names = manifest_shard_names((int)number - 1);
    return strcmp(name, names.data) == 0 || strcmp(name, names.table) == 0;
}

mten_box manifest_piece_box(const struct manifest_tensor *tensor, int64_t piece) {
    mten_box box = {.shape.ndim = tensor->shape.ndim};
    for (int dim = box.shape.ndim - 1; dim >= 0; dim--) {
        int64_t count = tensor->grid.length[dim], at = piece % count;
        int64_t stop = at + 1 < count ? tensor->cuts[dim][at] : tensor->shape.length[dim];
        box.start[dim] = at > 0 ? tensor->cuts[dim][at - 1] : 0;
        box.shape.length[dim] = stop - box.start[dim];
        piece /= count;
    }
    return box;
}

/* JSON's numbers do not hold 64 bits everywhere. */
struct hex {
    char text[HEX_DIGITS + 1];
};

static struct hex hex_of(uint64_t value) {
    struct hex hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, value);
    return hex;
}

static bool read_hex(const json_t *string, uint64_t *value) {
    const char *text = json_string_value(string);
    *value = text ? strtoull(text, NULL, 16) : 0;
    return text && strcmp(text, hex_of(*value).text) == 0;
}

/* Takes over the value, which may be NULL. */
static void add_json(struct text *text, const char *before, json_t *value) {
    text_add(text, "%s", before);
    io_json_write(text, value);
    json_decref(value);
}

static json_t *describe_shard(const struct manifest_shard *shard) {
    if (shard->header_bytes == 0) return json_null();
    return json_pack("{s:I,s:s,s:s}", "header_bytes", (json_int_t)shard->header_bytes, "header_checksum",
                     hex_of(shard->header_checksum).text, "data_checksum", hex_of(shard->key).text);
}

static void add_tensor(struct text *text, const struct manifest_tensor *tensor) {
    add_json(text, "\n{\"name\":", json_string(tensor->name));
    text_add(text, ",\"dtype\":\"%s\"", mten_dtype_name(tensor->dtype));
    add_json(text, ",\"shape\":", io_json_list(tensor->shape.length, tensor->shape.ndim));
    text_add(text, ",\"cuts\":[");
    for (int dim = 0; dim < tensor->shape.ndim; dim++)
        add_json(text, dim ? "," : "", io_json_list(tensor->cuts[dim], (int)tensor->grid.length[dim] - 1));
    add_json(text, "],\"shards\":", io_json_list(tensor->shards, (int)shape_elements(&tensor->grid)));
    text_add(text, "}");
}

void manifest_seal(struct text *text) {
    text_add(text, SEAL, hex_of(XXH3_64bits(text->data, text->length)).text);
}

/* What could not be read back must not replace a checkpoint, so the reader's limits hold here too. */
mten_status manifest_make(const struct manifest *manifest, struct text *text, struct error *error) {
    text_add(text, "{\"format\":\"" FORMAT "\",\"version\":%d,\n", VERSION);
    add_json(text, "\"metadata\":", io_json_metadata(manifest->metadata, manifest->metadata_count));
    text_add(text, ",\n\"shards\":[");
    for (int i = 0; i < manifest->shard_count; i++)
        add_json(text, i ? ",\n" : "\n", describe_shard(&manifest->shards[i]));
    text_add(text, "],\n\"tensors\":[");
    int64_t pieces = 0;
    for (int i = 0; i < manifest->tensor_count; i++) {
        if (i > 0) text_add(text, ",");
        add_tensor(text, &manifest->tensors[i]);
        pieces += shape_elements(&manifest->tensors[i].grid);
    }
    text_add(text, "],\n");
    manifest_seal(text);
    if (text->failed) return FAIL_MEMORY(error);
    if (text->length <= IO_JSON_MAX_BYTES && pieces <= CATALOG_MAX_PIECES &&
        manifest->shard_count <= CATALOG_MAX_FILES)
        return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO,
                "the manifest would be over its limits of %d bytes, %d pieces and %d shards",
                IO_JSON_MAX_BYTES, CATALOG_MAX_PIECES, CATALOG_MAX_FILES);
}

static mten_status malformed(const char *key, struct error *error) {
    return FAIL(error, MTEN_ERROR_IO, "'%s' is missing or malformed", key);
}

/* The version comes first, because a later one may be sealed in another way. */
static mten_status check_seal(const json_t *root, const char *text, int64_t bytes, struct error *error) {
    const char *format = json_string_value(json_object_get(root, "format"));
    if (!format || strcmp(format, FORMAT) != 0) return malformed("format", error);
    int64_t version;
    if (!io_json_count(json_object_get(root, "version"), INT64_MAX, &version))
        return malformed("version", error);
    if (version != VERSION)
        return FAIL(error, MTEN_ERROR_IO,
                    "the checkpoint has version %" PRId64 ", and meshten %s reads version %d", version,
                    mten_version(), VERSION);
    char seal[SEAL_BYTES + 1];
    int64_t sealed = max_i64(bytes - SEAL_BYTES, 0);
    snprintf(seal, sizeof seal, SEAL, hex_of(XXH3_64bits(text, (size_t)sealed)).text);
    if (sealed > 0 && memcmp(text + sealed, seal, SEAL_BYTES) == 0) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_IO, "the manifest is damaged: it does not match its checksum");
}

static mten_status read_shard(const json_t *fields, const char *folder, struct catalog *catalog,
                              struct error *error) {
    struct shard_names names = manifest_shard_names(catalog->file_count);
    struct catalog_file *file;
    TRY(catalog_add_file(catalog, folder, names.data, &file, error));
    if (json_is_null(fields)) return MTEN_OK;
    if (!io_json_count(json_object_get(fields, "header_bytes"), SAFETENSORS_LENGTH_BYTES + IO_JSON_MAX_BYTES,
                       &file->header_bytes) ||
        file->header_bytes == 0 ||
        !read_hex(json_object_get(fields, "header_checksum"), &file->header_checksum) ||
        !read_hex(json_object_get(fields, "data_checksum"), &file->key))
        return malformed("shards", error);
    file->bytes = file->header_bytes;
    file->table_path = catalog_text(catalog, "%s/%s", folder, names.table);
    return file->table_path ? MTEN_OK : FAIL_MEMORY(error);
}

static mten_status read_grid(const json_t *lists, struct manifest_tensor *tensor, struct arena *scratch,
                             struct error *error) {
    tensor->grid.ndim = tensor->shape.ndim;
    if (!json_is_array(lists) || json_array_size(lists) != (size_t)tensor->grid.ndim)
        return malformed("cuts", error);
    int64_t pieces = 1;
    for (int dim = 0; dim < tensor->grid.ndim; dim++) {
        const json_t *list = json_array_get(lists, (size_t)dim);
        size_t count = json_array_size(list);
        pieces *= tensor->grid.length[dim] = (int64_t)count + 1;
        if (!json_is_array(list) || pieces > CATALOG_MAX_FILES) return malformed("cuts", error);
        int64_t *cuts = tensor->cuts[dim] = arena_take(scratch, count, sizeof *cuts);
        if (!cuts) return FAIL_MEMORY(error);
        for (size_t i = 0; i < count; i++)
            if (!io_json_count(json_array_get(list, i), tensor->shape.length[dim] - 1, &cuts[i]) ||
                cuts[i] <= (i ? cuts[i - 1] : 0))
                return malformed("cuts", error);
    }
    return MTEN_OK;
}

/* Each piece follows those that its shard has so far. */
static mten_status place_pieces(const json_t *shards, const struct manifest_tensor *tensor,
                                struct catalog *catalog, struct error *error) {
    if (json_array_size(shards) != (size_t)shape_elements(&tensor->grid)) return malformed("shards", error);
    for (size_t i = 0; i < json_array_size(shards); i++) {
        int64_t shard;
        if (!io_json_count(json_array_get(shards, i), catalog->file_count - 1, &shard))
            return malformed("shards", error);
        struct catalog_file *file = &catalog->files[shard];
        if (!file->table_path || file->bytes > MAX_SHARD_BYTES) return malformed("shards", error);
        const struct catalog_piece piece = {.name = tensor->name,
                                            .dtype = tensor->dtype,
                                            .box = manifest_piece_box(tensor, (int64_t)i),
                                            .file = (int)shard,
                                            .offset = file->bytes,
                                            .first_block = file->block_count};
        int64_t bytes = catalog_piece_bytes(&piece);
        file->bytes += bytes;
        file->block_count += ceil_div(bytes, CHECKSUM_BLOCK_BYTES);
        TRY(catalog_add_piece(catalog, &piece, error));
    }
    return MTEN_OK;
}

static mten_status read_tensor(const json_t *fields, const char *name, struct catalog *catalog,
                               struct error *error) {
    const char *dtype = json_string_value(json_object_get(fields, "dtype"));
    struct manifest_tensor tensor = {.name = catalog_text(catalog, "%s", name),
                                     .dtype = dtype ? mten_dtype_parse(dtype) : MTEN_NO_DTYPE};
    if (!tensor.name) return FAIL_MEMORY(error);
    if (!tensor.dtype) return malformed("dtype", error);
    if (!io_json_lengths(json_object_get(fields, "shape"), &tensor.shape.ndim, tensor.shape.length) ||
        shape_check(&tensor.shape, error) != MTEN_OK)
        return malformed("shape", error);
    struct arena scratch = {0};
    mten_status status = read_grid(json_object_get(fields, "cuts"), &tensor, &scratch, error);
    if (status == MTEN_OK) status = place_pieces(json_object_get(fields, "shards"), &tensor, catalog, error);
    arena_free(&scratch);
    return status;
}

static mten_status read_members(const json_t *root, const char *folder, struct catalog *catalog,
                                struct error *error) {
    const json_t *shards = json_object_get(root, "shards"), *tensors = json_object_get(root, "tensors");
    if (!json_is_array(shards)) return malformed("shards", error);
    if (!json_is_array(tensors)) return malformed("tensors", error);
    for (size_t i = 0; i < json_array_size(shards); i++)
        TRY(read_shard(json_array_get(shards, i), folder, catalog, error));
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *fields = json_array_get(tensors, i);
        const char *name = json_string_value(json_object_get(fields, "name"));
        if (!name || strcmp(name, SAFETENSORS_METADATA) == 0) return malformed("name", error);
        TRY(catalog_blame(name, read_tensor(fields, name, catalog, error), error));
    }
    return io_json_read_metadata(json_object_get(root, "metadata"), catalog, error);
}

mten_status manifest_read(const char *text, int64_t bytes, const char *folder, struct catalog *catalog,
                          struct error *error) {
    json_t *root;
    TRY(io_json_parse(text, bytes, &root, error));
    mten_status status = check_seal(root, text, bytes, error);
    if (status == MTEN_OK) status = read_members(root, folder, catalog, error);
    json_decref(root);
    return status;
}
