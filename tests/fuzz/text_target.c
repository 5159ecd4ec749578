/* The targets whose input is text that a person types. A refusal is a bad argument with a message, and what
 * is accepted reads back from its own printed form. */
#include "fuzz/target.h"

#include "placement/notation.h"
#include "program/instruction.h"

#include <string.h>

enum { WORLD_SIZE = 24 };
static const int machines[WORLD_SIZE];
static const struct world world = {.size = WORLD_SIZE, .machine = machines};

static mten_status run_program(const char *text, size_t bytes, struct error *error) {
    for (const char *end = text + bytes; text < end;) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t length = (size_t)((newline ? newline : end) - text);
        struct instruction instruction;
        mten_status status = instruction_parse(text, length, &instruction, error);
        instruction_free(&instruction);
        TRY(status);
        text += length + (newline != NULL);
    }
    return MTEN_OK;
}

static mten_status make_mesh(const char *text, struct mesh **mesh, struct error *error) {
    struct mesh_axes axes;
    TRY(mesh_axes_parse(text, &axes, error));
    return mesh_create(&world, &axes, NULL, 0, MTEN_DEVICE_CPU, mesh, error);
}

static mten_status run_mesh(const char *text, struct error *error) {
    struct mesh *mesh, *again;
    TRY(make_mesh(text, &mesh, error));
    struct text printed = {0};
    mesh_write(mesh, &printed);
    MUST(make_mesh(text_string(&printed), &again, error) == MTEN_OK && mesh_same_grid(mesh, again));
    text_free(&printed);
    mesh_destroy(again);
    mesh_destroy(mesh);
    return MTEN_OK;
}

/* Few placements suit this tensor, and the others must be refused with no harm. */
static void lay_out(const mten_placements *placements, struct arena *arena) {
    struct error error;
    struct mesh *mesh;
    struct layout layout;
    MUST(make_mesh(placements->count == 1 ? "3" : "2x2", &mesh, &error) == MTEN_OK);
    mten_status status = layout_init(&layout, mesh, MTEN_F32, &MTEN_SHAPE(5, 4), placements, arena, &error);
    MUST(status == MTEN_OK || status == MTEN_ERROR_ARGUMENT);
    mesh_destroy(mesh);
}

static mten_status run_placements(const char *text, struct error *error) {
    struct arena arena = {0};
    mten_placements placements;
    mten_status status = placements_parse(text, &arena, &placements, error);
    if (status == MTEN_OK) {
        struct text first = {0}, second = {0};
        lay_out(&placements, &arena);
        placements_write(&placements, &first);
        MUST(placements_parse(text_string(&first), &arena, &placements, error) == MTEN_OK);
        placements_write(&placements, &second);
        MUST(strcmp(text_string(&first), text_string(&second)) == 0);
        text_free(&first);
        text_free(&second);
    }
    arena_free(&arena);
    return status;
}

bool fuzz_text_run(const char *target, const char *data, size_t bytes, mten_status *status,
                   struct error *error) {
    if (strcmp(target, "program") == 0) {
        *status = run_program(data, bytes, error);
    } else if (strcmp(target, "mesh") == 0 || strcmp(target, "placements") == 0) {
        char *text = strndup(data, bytes);
        MUST(text);
        *status = strcmp(target, "mesh") == 0 ? run_mesh(text, error) : run_placements(text, error);
        free(text);
    } else {
        return false;
    }
    MUST(*status == MTEN_OK || (*status == MTEN_ERROR_ARGUMENT && *error->message));
    return true;
}
