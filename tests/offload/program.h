/* A list of calls on numbered values, in steps. It is run on the rig, and by an offline schedule that knows
 * all of it. */
#ifndef OFFLOAD_PROGRAM_H
#define OFFLOAD_PROGRAM_H

#include "offload/rig.h"

enum { PROGRAM_MOST = 8192 };

/* The last value is written. With no other, that is done from the host. */
struct instruction {
    int step; /* 0 sets the job up */
    int count;
    int values[CALL_MOST];
    int next_use[CALL_MOST]; /* an instruction, or -1 */
    bool in_place;
};

struct program {
    int step; /* of the instructions that are being added */
    int count, value_count;
    int64_t bytes[PROGRAM_MOST];
    bool
        lingers[PROGRAM_MOST]; /* for the offline schedule: the value is released only at the end of a step */
    struct instruction instructions[PROGRAM_MOST];
};

/* Adds a call that reads the inputs, which end with -1, and gives the new value that it makes. */
int program_make(struct program *program, int64_t bytes, const int *inputs);
#define MAKE(program, bytes, ...) program_make(program, bytes, (const int[]){__VA_ARGS__, -1})

/* Adds a call that reads `from` and changes `value`. */
void program_update(struct program *program, int value, int from);

/* Call after the last instruction. The last step is never run: it says what is still needed at the end. */
void program_finish(struct program *program);

enum manner {
    EAGER,        /* a value is released after its last use */
    EAGER_SCOPED, /* at the end of that step */
    PLANNED       /* after its last use, and each step is a plan */
};

/* What happened after the first step. */
struct outcome {
    int64_t moved_bytes, prefetches, demand_stalls;
    int64_t last_stalls, last_allocations; /* in the last step; the second from the system */
};

struct outcome program_run(const struct program *program, enum manner manner, struct rig *rig);

/* Bytes moved after the first step by paging on demand, with the furthest next use evicted. */
int64_t program_offline_bytes(const struct program *program, enum manner manner, int64_t budget_bytes,
                              bool clean_is_free);

#endif
