/* The threads among which a rank that has several cores shares out a large kernel. How the work is cut never
 * changes a result. */
#ifndef KERNELS_CPU_TEAM_H
#define KERNELS_CPU_TEAM_H

#include "kernels/cpu/cpu.h"

/* Waking a thread takes about as long as the cheapest kernel needs for this many elements. */
enum { TEAM_GRAIN_ELEMENTS = 1 << 17, TEAM_MAX_THREADS = 64 };

/* Does the items from `first` to before `end`. `cpu` is for the running thread alone. */
typedef void team_work(struct cpu_kernels *cpu, const void *job, int64_t first, int64_t end);

static inline bool team_would_help(const struct cpu_kernels *cpu, int64_t elements) {
    return cpu->threads > 1 && elements >= 2 * (int64_t)TEAM_GRAIN_ELEMENTS;
}

/* Does `items` that cover `elements` in all, and returns when they are done. Threads start at their first
 * use; if they cannot, the caller does the work. */
void team_share(struct cpu_kernels *cpu, int64_t items, int64_t elements, team_work *work, const void *job);

/* Does `count` tiles along the dims of the job, from the tiling's current one. */
typedef void team_tile_work(struct cpu_kernels *cpu, const void *job, struct tiling *tiling, int64_t count);

/* The same for the tiles along `dims` of a tiling that is at its first. */
void team_share_tiles(struct cpu_kernels *cpu, struct tiling *tiling, unsigned dims, team_tile_work *work,
                      const void *job);

/* Takes NULL. */
void team_destroy(struct team *team);

#endif
