/* The state of a recipe while it runs, and the actions that work on it. Private to this folder. */
#ifndef GRAPH_FRAME_H
#define GRAPH_FRAME_H

#include "graph/engine.h"

struct frame {
    struct engine *engine;
    const struct run *run;
    struct error *error;
    /* One for each slot. Those of the operands are borrowed; the rest are released behind their last reader.
     */
    struct shadow *shadows;
    int action;        /* the one that is running */
    bool gives_target; /* the caller gives up operand 0, so its storage may be reused */
};

static inline const struct spec *frame_spec(const struct frame *frame, int slot) {
    return frame->run->recipe->slots[slot].spec;
}

/* Whether the running action may write over a slot: nothing else sees its storage, and no later action reads
 * it. */
bool frame_may_overwrite(const struct frame *frame, int slot);

/* New dense storage for a slot. */
mten_status frame_create(struct frame *frame, const struct backend *backend, int slot);

/* Each fills the shadows of the action's outputs. They run only on the ranks of the mesh. */
mten_status run_map(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_matmul(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_custom(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_view(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_reshape(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_empty(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_paste(struct frame *frame, const struct backend *backend, const struct action *action);
mten_status run_append(struct frame *frame, const struct backend *backend, const struct action *action);

#endif
