/* From tokens back to text. */
#ifndef VOCABULARY_H
#define VOCABULARY_H

#include "data.h"

/* GPT-2's merges.txt: line i spells token 256 + i. A zeroed vocabulary is that of a byte-level model. */
struct vocabulary {
    struct file merges;
};

/* Collective. */
bool vocabulary_read(mten_context *context, const char *folder, struct vocabulary *vocabulary);
void vocabulary_free(struct vocabulary *vocabulary);

void vocabulary_print(const struct vocabulary *vocabulary, int64_t token, FILE *file);

#endif
