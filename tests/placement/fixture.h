/* Meshes and layouts for tests that need no ranks, from text or at random. */
#ifndef PLACEMENT_FIXTURE_H
#define PLACEMENT_FIXTURE_H

#include "placement/notation.h"
#include "support/test.h"

enum { FIXTURE_MESHES = 64, RANDOM_RANKS = 12, RANDOM_ELEMENTS = 216 };

/* Owns all that it makes. Set the world and leave the rest zero. */
struct fixture {
    struct world world;
    struct arena arena;
    struct error error;
    int mesh_count;
    struct mesh *meshes[FIXTURE_MESHES];
};

void fixture_free(struct fixture *fixture);

/* `ranks` may be NULL. */
const struct mesh *fixture_mesh(struct fixture *fixture, const char *axes, const int *ranks);

/* For an f32 tensor. */
struct layout fixture_layout(struct fixture *fixture, const struct mesh *mesh, mten_shape shape,
                             const char *placements);

/* A world of up to RANDOM_RANKS ranks, on one machine or several. */
void random_world(struct fixture *fixture, uint64_t *seed);
/* Any subset of the world in any order. */
const struct mesh *random_mesh(struct fixture *fixture, uint64_t *seed);
/* Up to RANDOM_ELEMENTS elements; 0-d and empty shapes occur. */
mten_shape random_shape(uint64_t *seed);
/* With orders and explicit lengths at times. */
struct layout random_layout(struct fixture *fixture, const struct mesh *mesh, mten_shape shape, bool partials,
                            uint64_t *seed);

/* Compares, and frees the text. */
void assert_text(struct text *text, const char *expected);

#endif
