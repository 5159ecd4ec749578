/* Shows an input to a parser as a file in a scratch folder. */
#include "fuzz/target.h"

#include "base/slabs.h"
#include "base/util.h"
#include "io/manifest.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Small and odd, so that slabs end inside rows and blocks. */
enum { READ_BYTES = 1000 };

static int input = -1; /* a file in memory */

static void put(const void *data, size_t bytes) {
    MUST(write(input, data, bytes) == (ssize_t)bytes);
}

/* Puts the magic and the length of the first line before an input that begins with '{'. */
static void put_framed(const char *magic, size_t magic_bytes, size_t length_bytes, const char *data,
                       size_t bytes) {
    if (bytes > 0 && data[0] == '{') {
        const char *newline = memchr(data, '\n', bytes);
        uint64_t length = newline ? (size_t)(newline + 1 - data) : bytes;
        put(magic, magic_bytes);
        put(&length, length_bytes);
    }
    put(data, bytes);
}

static void put_safetensors(const char *data, size_t bytes) {
    put_framed("", 0, 8, data, bytes);
}

static void put_npy(const char *data, size_t bytes) {
    put_framed("\x93NUMPY\2\0", 8, 4, data, bytes);
}

static void put_manifest(const char *data, size_t bytes) {
    struct text text = {0};
    text_add(&text, "%.*s", (int)bytes, bytes ? data : "");
    manifest_seal(&text);
    MUST(!text.failed);
    put(text.data, text.length);
    text_free(&text);
}

static void put_index(const char *data, size_t bytes) {
    put(data, bytes);
}

static struct target {
    const char *name, *file,
        *sample; /* with a sample, whose shards lie beside the file, the folder is opened */
    void (*put)(const char *data, size_t bytes);
    char folder[32];
} targets[] = {{"safetensors", "input.safetensors", NULL, put_safetensors, ""},
               {"npy", "input.npy", NULL, put_npy, ""},
               {"manifest", MANIFEST_NAME, SAMPLE_FOLDER "/version-1", put_manifest, ""},
               {"index", "model.safetensors.index.json", SAMPLE_FOLDER "/pytorch", put_index, ""}};

static void remove_folders(void) {
    for (const struct target *target = targets; target < targets + COUNT_OF(targets); target++) {
        DIR *folder = opendir(target->folder);
        if (!folder) continue;
        for (const struct dirent *entry; (entry = readdir(folder));)
            unlinkat(dirfd(folder), entry->d_name, 0);
        closedir(folder);
        rmdir(target->folder);
    }
}

static void make_folder(struct target *target) {
    if (input < 0) MUST((input = memfd_create("input", MFD_CLOEXEC)) >= 0 && atexit(remove_folders) == 0);
    snprintf(target->folder, sizeof target->folder, "/tmp/meshten-fuzz-XXXXXX");
    MUST(mkdtemp(target->folder));
    int folder = open(target->folder, O_RDONLY | O_CLOEXEC);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", input);
    MUST(symlinkat(path, folder, target->file) == 0);
    DIR *sample = target->sample ? opendir(target->sample) : NULL;
    for (const struct dirent *entry; sample && (entry = readdir(sample));) {
        snprintf(path, sizeof path, "%s/%s", target->sample, entry->d_name);
        if (entry->d_name[0] == 's') MUST(symlinkat(path, folder, entry->d_name) == 0);
    }
    if (sample) closedir(sample);
    close(folder);
}

/* The pieces tile the tensor, so a read sets every byte: it gives the same over zeros as over ones. */
static mten_status read_tensor(struct catalog *catalog, const struct catalog_tensor *tensor,
                               struct error *error) {
    MUST(catalog_find(catalog, tensor->name) == tensor);
    if (tensor->refusal) return MTEN_OK;
    MUST(shape_check(&tensor->shape, error) == MTEN_OK);
    const mten_box whole = {.shape = tensor->shape};
    for (struct slabs slabs = slabs_of(&whole, tensor->dtype, READ_BYTES); slabs_next(&slabs);) {
        char zeros[READ_BYTES] = {0}, ones[READ_BYTES];
        memset(ones, 1, sizeof ones);
        TRY(catalog_read(catalog, tensor, &slabs.slab, zeros, error));
        TRY(catalog_read(catalog, tensor, &slabs.slab, ones, error));
        MUST(memcmp(zeros, ones, (size_t)slabs.bytes) == 0);
    }
    return MTEN_OK;
}

mten_status fuzz_target_run(const char *name, const char *data, size_t bytes, struct error *error) {
    mten_status status = MTEN_OK;
    if (fuzz_text_run(name, data, bytes, &status, error)) return status;
    struct target *target = targets;
    for (; strcmp(target->name, name) != 0; target++)
        MUST(target + 1 < targets + COUNT_OF(targets));
    if (!target->folder[0]) make_folder(target);
    MUST(ftruncate(input, 0) == 0 && lseek(input, 0, SEEK_SET) == 0);
    target->put(data, bytes);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", target->folder, target->sample ? "" : target->file);
    struct catalog catalog = {0};
    status = catalog_open(&catalog, path, error);
    for (int i = 0; i < catalog.tensor_count && status == MTEN_OK; i++)
        status = read_tensor(&catalog, &catalog.tensors[i], error);
    catalog_free(&catalog);
    MUST(status == MTEN_OK || (status == MTEN_ERROR_IO && strstr(error->message, target->folder)));
    return status;
}
