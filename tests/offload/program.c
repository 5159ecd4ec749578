/* Builds programs, runs them, and schedules them offline. */
#include "offload/program.h"

static struct instruction *add_instruction(struct program *program) {
    require(program->count < PROGRAM_MOST);
    program->instructions[program->count] = (struct instruction){.step = program->step};
    return &program->instructions[program->count++];
}

int program_make(struct program *program, int64_t bytes, const int *inputs) {
    struct instruction *instruction = add_instruction(program);
    for (; *inputs >= 0; inputs++)
        instruction->values[instruction->count++] = *inputs;
    instruction->values[instruction->count++] = program->value_count;
    program->bytes[program->value_count] = bytes;
    return program->value_count++;
}

void program_update(struct program *program, int value, int from) {
    *add_instruction(program) =
        (struct instruction){.step = program->step, .count = 2, .values = {from, value}, .in_place = true};
}

void program_finish(struct program *program) {
    static int next[PROGRAM_MOST];
    memset(next, -1, sizeof next);
    for (int at = program->count - 1; at >= 0; at--) {
        struct instruction *instruction = &program->instructions[at];
        for (int i = 0; i < instruction->count; i++)
            instruction->next_use[i] = next[instruction->values[i]];
        for (int i = 0; i < instruction->count; i++)
            next[instruction->values[i]] = at;
    }
}

static int step_end(const struct program *program, int at) {
    int step = program->instructions[at].step;
    while (at < program->count && program->instructions[at].step == step)
        at++;
    return at;
}

static void execute(const struct program *program, const struct instruction *instruction,
                    struct mirror *mirrors, struct rig *rig) {
    int output = instruction->values[instruction->count - 1];
    if (instruction->count == 1) {
        mirrors[output] = mirror_random(rig, program->bytes[output]);
        return;
    }
    if (!instruction->in_place) mirrors[output] = mirror_blank(rig, program->bytes[output]);
    struct call call = {.mode = instruction->in_place ? ACCESS_UPDATE : ACCESS_OVERWRITE,
                        .count = instruction->count};
    for (int i = 0; i < call.count; i++)
        call.operands[i] = &mirrors[instruction->values[i]];
    require_ok(rig, call_begin(rig, &call));
    call_end(rig, &call);
}

static void release_spent(const struct instruction *instruction, struct mirror *mirrors) {
    for (int i = 0; i < instruction->count; i++)
        if (instruction->next_use[i] < 0) mirror_release(&mirrors[instruction->values[i]]);
}

static void run_eagerly(const struct program *program, int begin, int end, bool scoped,
                        struct mirror *mirrors, struct rig *rig) {
    for (int at = begin; at < end; at++) {
        execute(program, &program->instructions[at], mirrors, rig);
        if (!scoped) release_spent(&program->instructions[at], mirrors);
    }
    for (int at = end - 1; scoped && at >= begin; at--)
        release_spent(&program->instructions[at], mirrors);
}

static void run_planned(const struct program *program, int begin, int end, struct mirror *mirrors,
                        struct rig *rig) {
    memory_plan_begin(rig->memory, end - begin);
    for (int at = end - 1; at >= begin; at--)
        for (int i = 0; i < program->instructions[at].count; i++)
            buffer_expect(mirrors[program->instructions[at].values[i]].buffer, at - begin);
    for (int at = begin; at < end; at++) {
        const struct instruction *instruction = &program->instructions[at];
        memory_plan_step(rig->memory, at - begin);
        execute(program, instruction, mirrors, rig);
        for (int i = 0; i < instruction->count; i++) {
            int next = instruction->next_use[i];
            buffer_expect(mirrors[instruction->values[i]].buffer,
                          next >= 0 && next < end ? next - begin : NO_STEP);
        }
        release_spent(instruction, mirrors);
    }
    memory_plan_end(rig->memory);
}

struct outcome program_run(const struct program *program, enum manner manner, struct rig *rig) {
    static struct mirror mirrors[PROGRAM_MOST];
    memset(mirrors, 0, sizeof mirrors);
    struct counters first = {0};
    int64_t allocations = 0, stalls = 0;
    for (int begin = 0, end; (end = step_end(program, begin)) < program->count; begin = end) {
        allocations = system_allocations;
        stalls = rig->counters.demand_stalls;
        if (manner == PLANNED)
            run_planned(program, begin, end, mirrors, rig);
        else
            run_eagerly(program, begin, end, manner == EAGER_SCOPED, mirrors, rig);
        if (program->instructions[begin].step == 1) first = rig->counters;
    }
    const struct counters *last = &rig->counters;
    struct outcome outcome = {.moved_bytes = last->offloaded_bytes + last->reloaded_bytes -
                                             first.offloaded_bytes - first.reloaded_bytes,
                              .prefetches = last->prefetches - first.prefetches,
                              .demand_stalls = last->demand_stalls - first.demand_stalls,
                              .last_stalls = last->demand_stalls - stalls,
                              .last_allocations = system_allocations - allocations};
    for (int value = 0; value < program->value_count; value++) {
        if (mirrors[value].buffer) mirror_check(rig, &mirrors[value]);
        mirror_release(&mirrors[value]);
    }
    return outcome;
}

struct offline {
    const struct program *program;
    bool clean_is_free;
    int64_t free_bytes, moved_bytes;
    bool resident[PROGRAM_MOST], dirty[PROGRAM_MOST];
    int next_use[PROGRAM_MOST]; /* PROGRAM_MOST for never */
};

static void offline_evict(struct offline *offline, int now) {
    int victim = -1;
    for (int value = 0; value < offline->program->value_count; value++)
        if (offline->resident[value] && (victim < 0 || offline->next_use[value] > offline->next_use[victim]))
            victim = value;
    require(victim >= 0 && offline->next_use[victim] > now);
    if (offline->dirty[victim] || !offline->clean_is_free)
        offline->moved_bytes += offline->program->bytes[victim];
    offline->resident[victim] = offline->dirty[victim] = false;
    offline->free_bytes += offline->program->bytes[victim];
}

static void offline_execute(struct offline *offline, int at) {
    const struct instruction *instruction = &offline->program->instructions[at];
    for (int i = 0; i < instruction->count; i++) {
        int value = instruction->values[i];
        int64_t bytes = offline->program->bytes[value];
        if (offline->resident[value]) continue;
        while (offline->free_bytes < bytes)
            offline_evict(offline, at);
        offline->free_bytes -= bytes;
        offline->resident[value] = true;
        if (i < instruction->count - 1 || instruction->in_place) offline->moved_bytes += bytes;
    }
    offline->dirty[instruction->values[instruction->count - 1]] = true;
    for (int i = 0; i < instruction->count; i++)
        offline->next_use[instruction->values[i]] =
            instruction->next_use[i] < 0 ? PROGRAM_MOST : instruction->next_use[i];
}

static void offline_release(struct offline *offline, bool step_ends) {
    for (int value = 0; value < offline->program->value_count; value++) {
        if (!offline->resident[value] || offline->next_use[value] < PROGRAM_MOST) continue;
        if (offline->program->lingers[value] && !step_ends) continue;
        offline->resident[value] = false;
        offline->free_bytes += offline->program->bytes[value];
    }
}

int64_t program_offline_bytes(const struct program *program, enum manner manner, int64_t budget_bytes,
                              bool clean_is_free) {
    static struct offline offline;
    offline =
        (struct offline){.program = program, .clean_is_free = clean_is_free, .free_bytes = budget_bytes};
    for (int begin = 0, end; (end = step_end(program, begin)) < program->count; begin = end) {
        for (int at = begin; at < end; at++) {
            offline_execute(&offline, at);
            if (manner != EAGER_SCOPED || at == end - 1) offline_release(&offline, at == end - 1);
        }
        if (program->instructions[begin].step <= 1) offline.moved_bytes = 0;
    }
    return offline.moved_bytes;
}
