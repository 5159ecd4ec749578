/* A spec is all that every rank knows of a tensor: its dtype and layout. Specs are interned, so equal ones
 * have one address and can stand in cache keys. */
#ifndef PLACEMENT_SPEC_H
#define PLACEMENT_SPEC_H

#include "base/cache.h"
#include "placement/layout.h"

/* Set the rank and leave the rest zero. A spec leaves the table with its last reference. */
struct spec_table {
    int rank;
    struct cache specs;
};

struct spec {
    int64_t references;
    struct spec_table *table;
    mten_dtype dtype;
    struct layout layout;       /* its cuts belong to the spec */
    mten_placements placements; /* the same in the user's form */
    bool member;                /* whether the table's rank is in the mesh */
    mten_box box;               /* of the table's rank */
    uint64_t signature;         /* a hash that is the same on every rank */
    struct arena storage;
    int64_t *key; /* under which the table lists it */
    size_t key_words;
};

/* Gives a new reference. */
mten_status spec_intern(struct spec_table *table, mten_dtype dtype, const struct layout *layout,
                        struct spec **spec, struct error *error);

static inline struct spec *spec_retain(struct spec *spec) {
    spec->references++;
    return spec;
}

/* Takes NULL. */
void spec_release(struct spec *spec);

/* Writes "f32[4,3] S(0),R". */
void spec_write(const struct spec *spec, struct text *text);

/* Every spec must have been released. */
void spec_table_free(struct spec_table *table);

#endif
