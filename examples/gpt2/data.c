/* Reading tokens. Each rank touches only those of its own box. */
#include "data.h"

#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Gives the cause of a failure, or NULL. */
static const char *map(int descriptor, struct file *file) {
    struct stat about;
    if (fstat(descriptor, &about) != 0) return strerror(errno);
    if (!S_ISREG(about.st_mode)) return "it is not a regular file";
    if (about.st_size == 0) return "it is empty";
    void *bytes = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) return strerror(errno);
    *file = (struct file){bytes, about.st_size};
    return NULL;
}

bool file_open(mten_context *context, const char *folder, const char *name, struct file *file) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s%s", folder ? folder : "", folder ? "/" : "", name);
    *file = (struct file){0};
    int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    const char *cause = descriptor < 0 ? strerror(errno) : map(descriptor, file);
    if (descriptor >= 0) close(descriptor);
    return all_have_read(context, path, cause);
}

void file_close(struct file *file) {
    if (file->bytes) munmap((void *)file->bytes, (size_t)file->size);
    *file = (struct file){0};
}

bool tokens_open(mten_context *context, const char *path, bool is_text, struct tokens *tokens) {
    if (!file_open(context, NULL, path, &tokens->file)) return false;
    tokens->token_bytes = is_text ? 1 : 2;
    tokens->count = tokens->file.size / tokens->token_bytes;
    return tokens->file.size % tokens->token_bytes == 0 ||
           fail(context, "%s is not a token file, since its size is odd", path);
}

/* i32[rows, length], from the token `first` on. */
static mten_tensor *read_rows(const struct tokens *tokens, mten_mesh *mesh, mten_placements placements,
                              int64_t first, int64_t rows, int64_t length) {
    bool is_text = tokens->token_bytes == 1;
    mten_tensor *raw = mten_from_whole(mesh, is_text ? MTEN_U8 : MTEN_I16, MTEN_SHAPE(rows, length),
                                       placements, tokens->file.bytes + first * tokens->token_bytes);
    return mten_and_scalar(mten_cast(raw, MTEN_I32), mten_int(UINT16_MAX)); /* there is no u16 */
}

struct batch batch_at(const struct tokens *tokens, const struct sharding *sharding, int64_t number, int64_t B,
                      int64_t T) {
    mten_mesh *mesh = sharding->mesh;
    mten_placements placements = place_batch(sharding);
    int64_t first = number % ((tokens->count - 1) / (B * T)) * B * T;
    mten_tensor *counting =
        mten_arange(mesh, MTEN_I32, place_whole(sharding), mten_int(0), mten_int(T), mten_int(1));
    struct batch batch;
    batch.positions = mten_redistribute(mten_expand(counting, MTEN_SHAPE(B, T)), mesh, placements);
    batch.tokens = read_rows(tokens, mesh, placements, first, B, T);
    batch.targets = read_rows(tokens, mesh, placements, first + 1, B, T);
    return batch;
}

mten_tensor *tokens_first(const struct tokens *tokens, const struct sharding *sharding, int64_t count) {
    return read_rows(tokens, sharding->mesh, place_whole(sharding), 0, 1, count);
}
