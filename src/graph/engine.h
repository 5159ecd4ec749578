/* The engine turns op calls into work: it finds or builds the recipe, and runs it. */
#ifndef GRAPH_ENGINE_H
#define GRAPH_ENGINE_H

#include "graph/custom.h"
#include "graph/ledger.h"
#include "graph/node.h"
#include "graph/value.h"
#include "ops/recipe.h"

struct engine {
    struct backend cpu, cuda; /* the second is zero in a CPU context */
    int rank_count;
    struct spec_table specs;
    struct cache recipes;
    struct ledger ledger;
    struct graph graph;
    bool strict;
    int64_t recipe_builds;
};

/* The caller sets the backends afterwards. */
void engine_init(struct engine *engine, int rank, int rank_count);
void engine_free(struct engine *engine);

static inline const struct backend *engine_backend(const struct engine *engine, const struct spec *spec) {
    return spec->layout.mesh->device == MTEN_DEVICE_CUDA ? &engine->cuda : &engine->cpu;
}

/* Every check of a call happens here, with no traffic. The recipe is borrowed until the next call of this. */
mten_status engine_prepare(struct engine *engine, const struct op_call *call, struct recipe **recipe,
                           struct error *error);

struct run {
    const char *name; /* to book the traffic under */
    const struct op_call *call;
    struct recipe *recipe;
    struct value *const *inputs; /* one for each operand; NULL for a scalar */
    const struct custom_call *custom;
};

/* In lazy mode this adds a node and gives pending values; otherwise it is engine_run. */
mten_status engine_call(struct engine *engine, const struct run *run, struct value **results,
                        struct error *error);

/* Collective. Runs the nodes that the values need; or all nodes. */
mten_status engine_evaluate(struct engine *engine, int count, struct value *const *values,
                            struct error *error);
mten_status engine_flush(struct engine *engine, struct error *error);

/* Runs the call now, after any pending inputs. Gives a reference to each of the recipe's results. An in-place
 * call may write over input 0, if the caller holds its only reference; the caller then drops that input for
 * the result. */
mten_status engine_run(struct engine *engine, const struct run *run, struct value **results,
                       struct error *error);

#endif
