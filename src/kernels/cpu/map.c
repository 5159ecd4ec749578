/* The elementwise kernel. */
#include "kernels/cpu/evaluator.h"

#include <string.h>

/* An output that is just a load is still in its input, which storing another output could overwrite. */
static void secure_loaded_outputs(struct evaluator *evaluator) {
    const struct map *map = evaluator->call->map;
    for (int output = 0; output < map->output_count; output++) {
        struct evaluator_step *step = &evaluator->steps[map->outputs[output]];
        if (map->instructions[map->outputs[output]].op != MAP_LOAD || step->value == step->room) continue;
        memcpy(step->room, step->value, (size_t)step->valid * step->bytes);
        step->value = step->room;
    }
}

static void store_outputs(struct evaluator *evaluator) {
    int64_t rows = evaluator->tiling->rows, columns = evaluator->tiling->columns;
    int output_count = evaluator->call->map->output_count;
    if (output_count > 1) secure_loaded_outputs(evaluator);
    for (int output = 0; output < output_count; output++) {
        const struct evaluator_step *step = evaluator_output(evaluator, output);
        struct block target = evaluator_target(evaluator, output);
        if (step->value != target.data)
            block_move(evaluator->cpu->simd, step->bytes, rows, columns, target,
                       block_dense(step->value, columns));
    }
}

mten_status cpu_map(struct kernels *kernels, const struct map_call *call, struct error *error) {
    (void)error;
    if (shape_elements(&call->shape) == 0) return MTEN_OK;
    kernels->counters->kernels++;
    struct tiling tiling;
    iteration_of_map(&tiling.iteration, call);
    tiling_begin(&tiling, TILE_ELEMENTS);
    struct evaluator evaluator;
    evaluator_begin(&evaluator, cpu_kernels_of(kernels), call, &tiling);
    evaluator_write_through(&evaluator);
    do {
        evaluator_run(&evaluator);
        store_outputs(&evaluator);
    } while (tiling_next(&tiling, ~0U));
    return MTEN_OK;
}
