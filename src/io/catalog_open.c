/* Finds out what a path holds, and reads its manifest, index or headers into a catalog. */
#include "io/draft_folder.h"
#include "io/manifest.h"
#include "io/npy_header.h"
#include "io/safetensors.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MODEL_NAME "model.safetensors"
#define INDEX_NAME MODEL_NAME ".index.json"

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static mten_status add_open_file(struct catalog *catalog, const char *folder, const char *name,
                                 struct catalog_file **file, struct error *error) {
    TRY(catalog_add_file(catalog, folder, name, file, error));
    return catalog_open_unknown(catalog, *file, error);
}

static mten_status add_safetensors(struct catalog *catalog, const char *folder, const char *name,
                                   const json_t *weight_map, struct error *error) {
    struct catalog_file *file;
    TRY(add_open_file(catalog, folder, name, &file, error));
    return safetensors_read(catalog, weight_map, name, error);
}

/* The tensor is named after the file. */
static mten_status read_npy(struct catalog *catalog, struct catalog_file *file, struct error *error) {
    catalog->kind = CATALOG_NPY;
    struct file_array array;
    TRY(npy_header_read(&file->file, file->bytes, &array, error));
    TRY(catalog_note_header(file, array.offset, error));
    const char *name = catalog->path + file_folder_length(catalog->path);
    int length = (int)(strlen(name) - (ends_with(name, ".npy") ? strlen(".npy") : 0));
    const struct catalog_piece piece = {.name = catalog_text(catalog, "%.*s", length, name),
                                        .dtype = array.dtype,
                                        .box.shape = array.shape,
                                        .offset = array.offset,
                                        .column_major = array.column_major,
                                        .swapped = array.swapped};
    return piece.name ? catalog_add_piece(catalog, &piece, error) : FAIL_MEMORY(error);
}

static mten_status read_file(struct catalog *catalog, bool npy, struct error *error) {
    struct catalog_file *file;
    TRY(add_open_file(catalog, "", catalog->path, &file, error));
    if (npy || npy_header_begins(&file->file)) return read_npy(catalog, file, error);
    return safetensors_read(catalog, NULL, NULL, error);
}

/* By its text alone: the Hub's cache keeps every file as a symbolic link to a place outside. */
static bool leaves_folder(const char *name) {
    if (name[0] == '/' || name[0] == '\0') return true;
    for (const char *at = name; *at; at += strcspn(at, "/"), at += strspn(at, "/"))
        if (strcspn(at, "/") == 2 && strncmp(at, "..", 2) == 0) return true;
    return false;
}

/* `files` has the names of the files read so far, and `found` those of their tensors. */
static mten_status read_indexed(struct catalog *catalog, const char *folder, const json_t *weight_map,
                                const char *name, json_t *files, json_t *found, struct error *error) {
    const char *file = json_string_value(json_object_get(weight_map, name));
    if (!file || leaves_folder(file))
        return FAIL(error, MTEN_ERROR_IO, "it is not mapped to a file in the folder");
    if (!json_object_get(files, file)) {
        int first = catalog->piece_count;
        TRY(add_safetensors(catalog, folder, file, weight_map, error));
        if (json_object_set_new(files, file, json_true()) != 0) return FAIL_MEMORY(error);
        for (int i = first; i < catalog->piece_count; i++)
            if (json_object_set_new(found, catalog->pieces[i].name, json_true()) != 0)
                return FAIL_MEMORY(error);
    }
    return json_object_get(found, name) ? MTEN_OK : FAIL(error, MTEN_ERROR_IO, "it is not in %.400s", file);
}

static mten_status read_index(const char *text, int64_t bytes, const char *folder, struct catalog *catalog,
                              struct error *error) {
    json_t *index;
    TRY(io_json_parse(text, bytes, &index, error));
    json_t *weight_map = json_object_get(index, "weight_map"), *files = json_object(), *found = json_object();
    mten_status status = files && found ? MTEN_OK : FAIL_MEMORY(error);
    if (!json_is_object(weight_map)) status = FAIL(error, MTEN_ERROR_IO, "'weight_map' is not an object");
    for (void *at = json_object_iter(weight_map); at && status == MTEN_OK;
         at = json_object_iter_next(weight_map, at)) {
        const char *name = json_object_iter_key(at);
        status =
            catalog_blame(name, read_indexed(catalog, folder, weight_map, name, files, found, error), error);
    }
    json_decref(found);
    json_decref(files);
    json_decref(index);
    return status;
}

typedef mten_status list_reader(const char *text, int64_t bytes, const char *folder, struct catalog *catalog,
                                struct error *error);

/* Reads a manifest or an index. */
static mten_status read_list(struct catalog *catalog, const char *folder, const char *name, list_reader *read,
                             struct error *error) {
    const char *path = catalog_text(catalog, "%s/%s", folder, name);
    if (!path) return FAIL_MEMORY(error);
    struct file file;
    int64_t bytes = 0;
    char *text = NULL;
    mten_status status = file_open(path, &file, &bytes, error);
    if (status == MTEN_OK && bytes > IO_JSON_MAX_BYTES)
        status = FAIL(error, MTEN_ERROR_IO, "%.700s is over the limit of %d bytes", path, IO_JSON_MAX_BYTES);
    if (status == MTEN_OK) status = file_read_new(&file, 0, bytes, &text, error);
    file_close(&file);
    if (status == MTEN_OK) status = file_blame(path, read(text, bytes, folder, catalog, error), error);
    free(text);
    return status;
}

/* Hidden names are left out: macOS puts a "._" file beside each one that it copies. */
static int is_safetensors(const struct dirent *entry) {
    return entry->d_name[0] != '.' && ends_with(entry->d_name, ".safetensors");
}

/* Unlike alphasort, the same in every locale. */
static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static mten_status read_every_file(struct catalog *catalog, const char *folder, struct error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_safetensors, compare_entries);
    if (count < 0) return file_fail("list", folder, error);
    mten_status status = MTEN_OK;
    if (count == 0)
        status =
            FAIL(error, MTEN_ERROR_IO, "%.700s has no " MANIFEST_NAME " and no .safetensors file", folder);
    for (int i = 0; i < count; i++) {
        if (status == MTEN_OK) status = add_safetensors(catalog, folder, entries[i]->d_name, NULL, error);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static mten_status read_path(struct catalog *catalog, struct error *error) {
    char displaced[PATH_MAX];
    const char *folder = draft_folder_find_displaced(catalog->path, displaced) ? displaced : catalog->path;
    struct stat facts;
    if (stat(folder, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return read_file(catalog, ends_with(catalog->path, ".npy"), error);
    if (file_exists_in(folder, MANIFEST_NAME)) {
        catalog->kind = CATALOG_CHECKPOINT;
        return read_list(catalog, folder, MANIFEST_NAME, manifest_read, error);
    }
    if (file_exists_in(folder, INDEX_NAME)) return read_list(catalog, folder, INDEX_NAME, read_index, error);
    if (file_exists_in(folder, MODEL_NAME)) return add_safetensors(catalog, folder, MODEL_NAME, NULL, error);
    return read_every_file(catalog, folder, error);
}

static mten_status open_path(struct catalog *catalog, const char *path, bool npy, struct error *error) {
    if (!path) return FAIL_ARGUMENT(error, "the path is NULL");
    catalog->kind = CATALOG_SAFETENSORS;
    catalog->path = catalog_text(catalog, "%s", path);
    if (!catalog->path) return FAIL_MEMORY(error);
    TRY(npy ? read_file(catalog, true, error) : read_path(catalog, error));
    return catalog_finish(catalog, error);
}

mten_status catalog_open(struct catalog *catalog, const char *path, struct error *error) {
    return open_path(catalog, path, false, error);
}

mten_status catalog_open_npy(struct catalog *catalog, const char *path, struct error *error) {
    return open_path(catalog, path, true, error);
}
