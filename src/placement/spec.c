/* Interning specs. A key is a few words: the mesh, a head, the lengths, the placements, then any cuts. */
#include "placement/spec.h"

#include "placement/notation.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { STACK_KEY_WORDS = 128 };

static size_t fixed_words(const struct layout *layout) {
    return 2 + (size_t)layout->shape.ndim + (size_t)layout->mesh->axes.count;
}

static size_t cut_words(const struct layout *layout, int dim) {
    return layout->cuts[dim] ? (size_t)layout_pieces(layout, dim) + 1 : 0;
}

static void write_key(mten_dtype dtype, const struct layout *layout, int64_t *key) {
    int64_t *next = key + 2;
    key[0] = (int64_t)(intptr_t)layout->mesh;
    key[1] = (int64_t)dtype | layout->shape.ndim << 8;
    for (int dim = 0; dim < layout->shape.ndim; dim++)
        *next++ = layout->shape.length[dim];
    for (int axis = 0; axis < layout->mesh->axes.count; axis++) {
        const struct placement *placement = &layout->axis[axis];
        *next++ = (int)placement->kind | (int)placement->reduce << 8 | placement->dim << 16 |
                  placement->order << 24;
    }
    for (int dim = 0; dim < layout->shape.ndim; dim++) {
        if (!layout->cuts[dim]) continue;
        key[1] |= INT64_C(1) << (16 + dim);
        size_t words = cut_words(layout, dim);
        memcpy(next, layout->cuts[dim], words * sizeof *key);
        next += words;
    }
}

/* The key's first word is the mesh's address, so the mesh's contents stand in for it. */
static uint64_t sign(const struct mesh *mesh, const int64_t *key, size_t key_words) {
    uint64_t hash = XXH3_64bits_withSeed(mesh->ranks, (size_t)mesh->size * sizeof *mesh->ranks, mesh->device);
    hash = XXH3_64bits_withSeed(mesh->axes.size, sizeof mesh->axes.size, hash);
    return XXH3_64bits_withSeed(key + 1, (key_words - 1) * sizeof *key, hash);
}

static void destroy(struct spec *spec) {
    arena_free(&spec->storage);
    free(spec);
}

static mten_status add(struct spec_table *table, mten_dtype dtype, const struct layout *layout,
                       const int64_t *key, size_t key_words, struct spec **spec, struct error *error) {
    struct spec *made = malloc(sizeof *made + key_words * sizeof *key);
    if (!made) return FAIL_MEMORY(error);
    *made = (struct spec){.references = 1,
                          .table = table,
                          .dtype = dtype,
                          .layout = *layout,
                          .signature = sign(layout->mesh, key, key_words),
                          .key = (int64_t *)(made + 1),
                          .key_words = key_words};
    memcpy(made->key, key, key_words * sizeof *key);
    const int64_t *cuts = made->key + fixed_words(layout);
    for (int dim = 0; dim < layout->shape.ndim; dim++) {
        if (layout->cuts[dim]) made->layout.cuts[dim] = cuts;
        cuts += cut_words(layout, dim);
    }
    made->member = layout_box(layout, table->rank, &made->box);
    if (layout_placements(layout, &made->storage, &made->placements, error) != MTEN_OK ||
        !cache_add(&table->specs, key, key_words * sizeof *key, made)) {
        destroy(made);
        return FAIL_MEMORY(error);
    }
    *spec = made;
    return MTEN_OK;
}

mten_status spec_intern(struct spec_table *table, mten_dtype dtype, const struct layout *layout,
                        struct spec **spec, struct error *error) {
    *spec = NULL;
    size_t key_words = fixed_words(layout);
    for (int dim = 0; dim < layout->shape.ndim; dim++)
        key_words += cut_words(layout, dim);
    int64_t stack_key[STACK_KEY_WORDS];
    int64_t *key = key_words <= STACK_KEY_WORDS ? stack_key : malloc(key_words * sizeof *key);
    if (!key) return FAIL_MEMORY(error);
    write_key(dtype, layout, key);

    mten_status status = MTEN_OK;
    struct spec *found = cache_find(&table->specs, key, key_words * sizeof *key);
    if (found)
        *spec = spec_retain(found);
    else
        status = add(table, dtype, layout, key, key_words, spec, error);
    if (key != stack_key) free(key);
    return status;
}

void spec_release(struct spec *spec) {
    if (!spec || --spec->references > 0) return;
    cache_remove(&spec->table->specs, spec->key, spec->key_words * sizeof *spec->key);
    destroy(spec);
}

void spec_write(const struct spec *spec, struct text *text) {
    text_add(text, "%s%s ", mten_dtype_name(spec->dtype), shape_text(&spec->layout.shape).text);
    placements_write(&spec->placements, text);
}

void spec_table_free(struct spec_table *table) {
    cache_clear(&table->specs);
}
