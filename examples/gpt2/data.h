/* Files of tokens, and the batches that are cut from them. */
#ifndef DATA_H
#define DATA_H

#include "sharding.h"

/* A file that is mapped into memory. */
struct file {
    const unsigned char *bytes;
    int64_t size;
};

/* Collective. `folder` may be NULL. Close the file after a failure too. */
bool file_open(mten_context *context, const char *folder, const char *name, struct file *file);
void file_close(struct file *file);

/* Text has a token a byte. A token file has one in each two bytes, the low one first. */
struct tokens {
    struct file file;
    int token_bytes;
    int64_t count;
};

bool tokens_open(mten_context *context, const char *path, bool is_text, struct tokens *tokens);

/* All are i32[B, T]. A target is the token that follows. */
struct batch {
    mten_tensor *tokens, *positions, *targets;
};

/* Batches walk through the file and start again at its end, so a batch depends on its number alone. The file
 * has more than B * T tokens. */
struct batch batch_at(const struct tokens *tokens, const struct sharding *sharding, int64_t number, int64_t B,
                      int64_t T);

/* The first `count` tokens, as i32[1, count] on every rank. */
mten_tensor *tokens_first(const struct tokens *tokens, const struct sharding *sharding, int64_t count);

#endif
