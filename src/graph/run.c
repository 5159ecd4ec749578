/* Running a recipe: its actions in order, the lifetimes of its slots, and the values of its results. */
#include "graph/frame.h"
#include "graph/transit.h"

#include <stdlib.h>

enum { STACK_SLOTS = 16 };

bool frame_may_overwrite(const struct frame *frame, int slot) {
    const struct recipe *recipe = frame->run->recipe;
    bool ours = slot >= recipe->operand_count || (slot == 0 && frame->gives_target);
    return ours && recipe->slots[slot].last_reader <= frame->action &&
           shadow_is_writable(&frame->shadows[slot]);
}

mten_status frame_create(struct frame *frame, const struct backend *backend, int slot) {
    const struct spec *spec = frame_spec(frame, slot);
    return shadow_create(backend, spec->dtype, &spec->box.shape, &frame->shadows[slot], frame->error);
}

static mten_status run_action(struct frame *frame, const struct action *action) {
    static mten_status (*const local[])(struct frame *, const struct backend *, const struct action *) = {
        [ACTION_MAP] = run_map,       [ACTION_REDUCE] = run_map,  [ACTION_SCAN] = run_map,
        [ACTION_MATMUL] = run_matmul, [ACTION_VIEW] = run_view,   [ACTION_RESHAPE] = run_reshape,
        [ACTION_EMPTY] = run_empty,   [ACTION_PASTE] = run_paste, [ACTION_APPEND] = run_append,
        [ACTION_CUSTOM] = run_custom,
    };
    if (action->kind == ACTION_MOVE) {
        struct transit transit;
        TRY(transit_begin(frame->engine, frame->run->name, frame->run->recipe, action,
                          &frame->shadows[action->inputs[0]], &transit, frame->error));
        return transit_wait(&transit, &frame->shadows[action->outputs[0]], frame->error);
    }
    const struct spec *spec = frame_spec(frame, action->outputs[0]);
    return spec->member ? local[action->kind](frame, engine_backend(frame->engine, spec), action) : MTEN_OK;
}

static void drop(struct shadow *shadow) {
    buffer_release(shadow->buffer);
    shadow->buffer = NULL;
}

static mten_status run_actions(struct frame *frame) {
    const struct recipe *recipe = frame->run->recipe;
    for (; frame->action < recipe->action_count; frame->action++) {
        const struct action *action = &recipe->actions[frame->action];
        TRY(run_action(frame, action));
        for (int i = 0; i < action->input_count; i++) {
            int slot = action->inputs[i];
            if (slot >= recipe->operand_count && recipe->slots[slot].last_reader == frame->action)
                drop(&frame->shadows[slot]);
        }
    }
    return MTEN_OK;
}

static bool shares_exposed_storage(const struct run *run, const struct shadow *shadow) {
    for (int i = 0; i < run->recipe->operand_count; i++)
        if (run->inputs[i] && run->inputs[i]->exposed && run->inputs[i]->shadow.buffer == shadow->buffer)
            return true;
    return false;
}

static mten_status make_result(struct frame *frame, int slot, struct value **result) {
    const struct run *run = frame->run;
    struct spec *spec = run->recipe->slots[slot].spec;
    const struct backend *backend = engine_backend(frame->engine, spec);
    const struct shadow *made = &frame->shadows[slot];
    if (run->call->in_place && run->inputs[0]->exposed) {
        const struct shadow *target = &run->inputs[0]->shadow;
        if (made->buffer != target->buffer) TRY(shadow_assign(backend, target, made, frame->error));
        *result = value_retain(run->inputs[0]);
        return MTEN_OK;
    }
    struct shadow shadow = {0};
    if (made->buffer && shares_exposed_storage(run, made))
        TRY(shadow_clone(backend, made, &shadow, frame->error));
    else if (made->buffer)
        shadow = shadow_share(made);
    return value_create(spec, &shadow, result, frame->error);
}

static mten_status make_results(struct frame *frame, struct value **results) {
    const struct recipe *recipe = frame->run->recipe;
    for (int i = 0; i < recipe->result_count; i++) {
        mten_status status = make_result(frame, recipe->results[i], &results[i]);
        if (status == MTEN_OK) continue;
        while (i-- > 0)
            value_release(results[i]);
        return status;
    }
    return MTEN_OK;
}

/* The caller holds the only reference to the target, and the recipe reads it through no other slot. */
static bool gives_target(const struct run *run) {
    if (!run->call->in_place || run->inputs[0]->references > 1) return false;
    for (int i = 1; i < run->recipe->operand_count; i++)
        if (run->inputs[i] == run->inputs[0] && run->recipe->slots[i].last_reader >= 0) return false;
    return true;
}

mten_status engine_run(struct engine *engine, const struct run *run, struct value **results,
                       struct error *error) {
    const struct recipe *recipe = run->recipe;
    struct shadow stack_shadows[STACK_SLOTS];
    struct shadow *shadows = recipe->slot_count <= STACK_SLOTS
                                 ? stack_shadows
                                 : malloc((size_t)recipe->slot_count * sizeof *shadows);
    if (!shadows) return FAIL_MEMORY(error);
    for (int slot = 0; slot < recipe->slot_count; slot++) {
        shadows[slot].buffer = NULL;
        if (slot < recipe->operand_count && run->inputs[slot]) shadows[slot] = run->inputs[slot]->shadow;
    }
    struct frame frame = {engine, run, error, shadows, 0, gives_target(run)};
    mten_status status = run_actions(&frame);
    if (status == MTEN_OK) status = make_results(&frame, results);
    for (int slot = recipe->operand_count; slot < recipe->slot_count; slot++)
        drop(&shadows[slot]);
    if (shadows != stack_shadows) free(shadows);
    return status;
}
