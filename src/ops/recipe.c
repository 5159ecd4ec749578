/* Making a recipe: the checks that all ops share, the op's lowering, and the lifetimes of the slots. */
#include "ops/recipe.h"

#include "base/util.h"
#include "ops/builder.h"

#include <stdlib.h>

static mten_status check_count(const struct op_call *call, struct error *error) {
    const struct op *op = call->op;
    if (call->count >= op->least && call->count <= op->most) return MTEN_OK;
    int limit = call->count < op->least ? op->least : op->most;
    const char *bound = op->least == op->most ? "" : call->count < op->least ? "at least " : "at most ";
    return FAIL_ARGUMENT(error, "takes %s%d input%s, not %d", bound, limit, limit == 1 ? "" : "s",
                         call->count);
}

static mten_status check_scalar(const struct op_call *call, int index, struct error *error) {
    mten_scalar_kind kind = call->operands[index].scalar.kind;
    bool allowed = index < 32 && has_bit(call->op->scalars, index) && !(call->in_place && index == 0);
    if (!allowed) return FAIL_ARGUMENT(error, "input %d must be a tensor, not a scalar", index);
    if (kind < MTEN_SCALAR_BOOL || kind > MTEN_SCALAR_FLOAT)
        return FAIL_ARGUMENT(error, "input %d is not a valid scalar; make one with mten_int or mten_float",
                             index);
    return MTEN_OK;
}

static mten_status refuse_meshes(const struct mesh *a, const struct mesh *b, struct error *error) {
    struct text text = {0};
    mesh_write(a, &text);
    text_add(&text, " on %s, and ", device_name(a->device));
    mesh_write(b, &text);
    error_set(error, MTEN_ERROR_ARGUMENT,
              "the tensors are on different meshes (%s on %s); redistribute one first", text_string(&text),
              device_name(b->device));
    text_free(&text);
    return MTEN_ERROR_ARGUMENT;
}

mten_status op_check_operands(const struct op_call *call, struct error *error) {
    TRY(check_count(call, error));
    const struct mesh *mesh = NULL;
    for (int i = 0; i < call->count; i++) {
        const struct spec *spec = call->operands[i].spec;
        if (!spec) {
            TRY(check_scalar(call, i, error));
            continue;
        }
        if (mesh && mesh != spec->layout.mesh) return refuse_meshes(mesh, spec->layout.mesh, error);
        mesh = spec->layout.mesh;
    }
    if (!mesh && call->op->lower && !(call->op->attributes & HAS_MESH))
        return FAIL_ARGUMENT(error, "one input must be a tensor");
    return MTEN_OK;
}

/* A growable tensor's own ops are the in-place ones that may change its shape and cuts. */
static bool keeps_layout(const struct op_call *call) {
    return call->in_place && !op_grows(call->op);
}

void recipe_finish(struct recipe *recipe) {
    for (int index = 0; index < recipe->action_count; index++) {
        const struct action *action = &recipe->actions[index];
        for (int i = 0; i < action->input_count; i++)
            recipe->slots[action->inputs[i]].last_reader = index;
    }
    for (int i = 0; i < recipe->result_count; i++)
        recipe->slots[recipe->results[i]].last_reader = recipe->action_count;
}

static mten_status lower(struct builder *builder, const struct op_call *call) {
    for (int i = 0, slot; i < call->count; i++)
        TRY(build_slot(builder, call->operands[i].spec, &slot));
    if (keeps_layout(call)) builder->wanted = &call->operands[0].spec->layout;
    TRY(call->op->lower(builder, call));
    recipe_finish(builder->recipe);
    return MTEN_OK;
}

mten_status recipe_build(struct spec_table *specs, const struct op_call *call, struct recipe_rules rules,
                         struct recipe **recipe, struct error *error) {
    TRY(op_check_operands(call, error));
    struct builder builder = {.error = error, .specs = specs, .call = call, .rules = rules};
    builder.recipe = malloc(sizeof *builder.recipe);
    if (!builder.recipe) return FAIL_MEMORY(error);
    *builder.recipe = (struct recipe){.references = 1, .operand_count = call->count};
    mten_status status = lower(&builder, call);
    arena_free(&builder.scratch);
    if (status == MTEN_OK)
        *recipe = builder.recipe;
    else
        recipe_release(builder.recipe);
    return status;
}

void recipe_release(struct recipe *recipe) {
    if (!recipe || --recipe->references > 0) return;
    for (int i = 0; i < recipe->part_count; i++)
        recipe_release(recipe->parts[i]);
    for (int i = 0; i < recipe->action_count && !recipe->parts; i++)
        if (recipe->actions[i].kind == ACTION_MOVE) plan_destroy(recipe->actions[i].move.plan);
    for (int i = 0; i < recipe->slot_count; i++)
        spec_release(recipe->slots[i].spec);
    free(recipe->parts);
    free(recipe->slots);
    free(recipe->actions);
    free(recipe->results);
    arena_free(&recipe->storage);
    free(recipe);
}
