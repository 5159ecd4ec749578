/* Finding ops by name, and the table of attributes. */
#include "ops/op.h"

#include "base/util.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define FIELD(name) offsetof(struct attributes, name)
const struct attribute attribute_table[ATTRIBUTE_COUNT] = {
    {"mesh", TYPE_MESH, FIELD(mesh)},          {"dtype", TYPE_DTYPE, FIELD(dtype)},
    {"shape", TYPE_SHAPE, FIELD(shape)},       {"placements", TYPE_PLACEMENTS, FIELD(placements)},
    {"dims", TYPE_DIMS, FIELD(dims)},          {"dim", TYPE_INT, FIELD(dim)},
    {"start", TYPE_INT, FIELD(start)},         {"stop", TYPE_INT, FIELD(stop)},
    {"step", TYPE_INT, FIELD(step)},           {"reserve", TYPE_INT, FIELD(reserve)},
    {"keepdim", TYPE_BOOL, FIELD(keepdim)},    {"correction", TYPE_FLOAT, FIELD(correction)},
    {"lengths", TYPE_LENGTHS, FIELD(lengths)}, {"specs", TYPE_SPECS, FIELD(specs)},
    {"causal", TYPE_BOOL, FIELD(causal)},      {"transposed", TYPE_BOOL, FIELD(transposed)},
    {"length", TYPE_INT, FIELD(length)},
};

bool attributes_copy(const struct attributes *given, unsigned declared, struct arena *arena,
                     struct attributes *copy) {
    *copy = *given;
    copy->specs = (struct spec_list){0};
    for (int axis = 0; declared & HAS_PLACEMENTS && axis < copy->placements.count; axis++) {
        mten_placement *placement = &copy->placements.axis[axis];
        if (placement->kind != MTEN_SHARD || placement->length_count == 0) continue;
        placement->lengths =
            arena_copy(arena, placement->lengths, (size_t)placement->length_count, sizeof(int64_t));
        if (!placement->lengths) return false;
    }
    if (declared & HAS_LENGTHS) {
        copy->lengths.length =
            arena_copy(arena, given->lengths.length, (size_t)given->lengths.count, sizeof(int64_t));
        if (!copy->lengths.length) return false;
    }
    if (!(declared & HAS_SPECS)) return true;
    copy->specs.spec =
        arena_copy(arena, given->specs.spec, (size_t)given->specs.count, sizeof(struct spec *));
    for (; copy->specs.spec && copy->specs.count < given->specs.count; copy->specs.count++)
        spec_retain(copy->specs.spec[copy->specs.count]);
    return copy->specs.spec != NULL;
}

#define LIST_OP(row) &(row),
static const struct op *const ops[] = {EVERY_OP(LIST_OP)};

const struct op *op_find(const char *name, bool *in_place) {
    for (int i = 0; i < COUNT_OF(ops); i++) {
        const struct op *op = ops[i];
        size_t length = strlen(op->name);
        /* A custom op is nothing without its kernel, so it has no name of its own. */
        if (op == &op_custom || strncmp(name, op->name, length) != 0) continue;
        bool underscore = op->form == FORM_BOTH && strcmp(name + length, "_") == 0;
        if (name[length] != '\0' && !underscore) continue;
        *in_place = underscore || op->form == FORM_IN_PLACE;
        return op;
    }
    return NULL;
}

unsigned scalar_class(mten_scalar scalar) {
    double value = scalar.kind == MTEN_SCALAR_FLOAT ? scalar.f : (double)scalar.i;
    bool needs_f64 = fabs(value) > FLT_MAX || (value != 0 && fabs(value) < FLT_MIN);
    return (unsigned)scalar.kind << 4 | (isfinite(value) ? SCALAR_FINITE : 0U) |
           (needs_f64 ? SCALAR_NEEDS_F64 : 0U) | (value == 0 ? SCALAR_ZERO : 0U) |
           (value < 0 ? SCALAR_NEGATIVE : 0U);
}
