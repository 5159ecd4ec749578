/* Meshes and layouts for tests. */
#include "placement/fixture.h"

void fixture_free(struct fixture *fixture) {
    while (fixture->mesh_count > 0)
        mesh_destroy(fixture->meshes[--fixture->mesh_count]);
    arena_free(&fixture->arena);
}

static void expect_ok(const struct fixture *fixture, mten_status status) {
    if (status != MTEN_OK) print_error("%s\n", fixture->error.message);
    require(status == MTEN_OK);
}

static const struct mesh *add_mesh(struct fixture *fixture, const struct mesh_axes *axes, const int *ranks) {
    require(fixture->mesh_count < FIXTURE_MESHES);
    int64_t size = 1;
    for (int axis = 0; axis < axes->count; axis++)
        size *= axes->size[axis];
    struct mesh **mesh = &fixture->meshes[fixture->mesh_count++];
    expect_ok(fixture,
              mesh_create(&fixture->world, axes, ranks, (int)size, MTEN_DEVICE_CPU, mesh, &fixture->error));
    return *mesh;
}

const struct mesh *fixture_mesh(struct fixture *fixture, const char *axes, const int *ranks) {
    struct mesh_axes parsed;
    expect_ok(fixture, mesh_axes_parse(axes, &parsed, &fixture->error));
    return add_mesh(fixture, &parsed, ranks);
}

static struct layout make_layout(struct fixture *fixture, const struct mesh *mesh, const mten_shape *shape,
                                 const mten_placements *placements) {
    struct layout layout;
    expect_ok(fixture,
              layout_init(&layout, mesh, MTEN_F32, shape, placements, &fixture->arena, &fixture->error));
    return layout;
}

struct layout fixture_layout(struct fixture *fixture, const struct mesh *mesh, mten_shape shape,
                             const char *placements) {
    mten_placements parsed;
    expect_ok(fixture, placements_parse(placements, &fixture->arena, &parsed, &fixture->error));
    return make_layout(fixture, mesh, &shape, &parsed);
}

void random_world(struct fixture *fixture, uint64_t *seed) {
    int size = random_between(seed, 0, 1) ? RANDOM_RANKS : random_between(seed, 1, RANDOM_RANKS);
    *fixture = (struct fixture){.world.size = size};
    if (random_between(seed, 0, 1)) return;
    int *machine = arena_take(&fixture->arena, (size_t)size, sizeof *machine);
    require(machine);
    for (int rank = 0; rank < size; rank++)
        machine[rank] = random_between(seed, -1, 2);
    fixture->world.machine = machine;
}

const struct mesh *random_mesh(struct fixture *fixture, uint64_t *seed) {
    struct mesh_axes axes = {.count = random_between(seed, 1, 3)};
    for (int axis = 0, room = fixture->world.size; axis < axes.count; axis++) {
        int most = room > 3 && axes.count > 1 ? 3 : room;
        int size = random_between(seed, most > 1 && random_between(seed, 0, 3) ? 2 : 1, most);
        axes.size[axis] = size;
        room /= size;
    }
    int ranks[RANDOM_RANKS] = {0};
    for (int rank = 0; rank < fixture->world.size; rank++) {
        int other = random_between(seed, 0, rank);
        ranks[rank] = ranks[other];
        ranks[other] = rank;
    }
    return add_mesh(fixture, &axes, random_between(seed, 0, 1) ? ranks : NULL);
}

mten_shape random_shape(uint64_t *seed) {
    mten_shape shape = {.ndim = random_between(seed, 0, 9) ? random_between(seed, 1, 3) : 0};
    for (int dim = 0; dim < shape.ndim; dim++)
        shape.length[dim] = random_between(seed, 0, 24) ? random_between(seed, 1, 18 / shape.ndim) : 0;
    return shape;
}

static void add_random_lengths(struct fixture *fixture, const struct layout *layout, int dim,
                               mten_placements *placements, uint64_t *seed) {
    int pieces = layout_pieces(layout, dim);
    int64_t *lengths = arena_take(&fixture->arena, (size_t)pieces, sizeof *lengths);
    require(lengths);
    for (int64_t i = 0; i < layout->shape.length[dim]; i++)
        lengths[random_between(seed, 0, pieces - 1)]++;
    mten_placement *placement = &placements->axis[__builtin_ctz(layout_axes_cutting(layout, dim))];
    placement->length_count = pieces;
    placement->lengths = lengths;
}

struct layout random_layout(struct fixture *fixture, const struct mesh *mesh, mten_shape shape, bool partials,
                            uint64_t *seed) {
    mten_placements placements = {.count = mesh->axes.count};
    mten_reduce family = random_between(seed, 0, 1) ? MTEN_SUM : (mten_reduce)random_between(seed, 2, 4);
    for (int axis = 0; axis < placements.count; axis++) {
        int choice = random_between(seed, 0, partials ? 4 : 2), dim = random_between(seed, 0, 5);
        if (choice > 2)
            placements.axis[axis] = mten_partial(family == MTEN_SUM && choice == 3 ? MTEN_AVG : family);
        else if (choice > 0 && shape.ndim > 0)
            placements.axis[axis] = mten_shard_ordered(dim % shape.ndim, random_between(seed, 0, 1));
    }
    struct layout plain = make_layout(fixture, mesh, &shape, &placements);
    for (int dim = 0; dim < shape.ndim; dim++)
        if (layout_axes_cutting(&plain, dim) && random_between(seed, 0, 3) == 0)
            add_random_lengths(fixture, &plain, dim, &placements, seed);
    return make_layout(fixture, mesh, &shape, &placements);
}

void assert_text(struct text *text, const char *expected) {
    assert_string_equal(text_string(text), expected);
    text_free(text);
}
