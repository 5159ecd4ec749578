/* Learns the future of eager calls from their past, and tells the planner. It is pure.
 *
 * The trace is the sequence of accesses. Its hypothesis is a period: that each access repeats its twin, the
 * one a period earlier. An item is then next needed a period after its twin's item was, so it is known by its
 * role, and may be a new buffer, or have a new size, in each step. An access that was not foreseen starts a
 * search for a better period. A wrong prediction costs traffic and nothing else. */
#ifndef OFFLOAD_TRACE_H
#define OFFLOAD_TRACE_H

#include "offload/planner.h"

enum { TRACE_RECORDS = 1 << 18 }; /* a step of up to half as many accesses can be learnt */

struct trace {
    struct planner *planner;
    struct record *records; /* a ring, by time */
    int64_t period;         /* 0 for none */
    int64_t call_start;
    int64_t surprise; /* the access of this call that is the best clue to another period, or NO_TIME */
    int64_t misfits;  /* rises while calls differ from their twins */
    int64_t trust;    /* below 0, predictions have lately been too poor to prefetch by */
    int64_t credit;   /* work that searches may still do; each access earns some */
};

/* False if memory ran out. Destroy takes an all-zero trace too. */
bool trace_init(struct trace *trace, struct planner *planner);
void trace_destroy(struct trace *trace);

/* A call is its accesses, then trace_end_call. `form` is equal for calls that could be twins. Without
 * `search` the call is only recorded. */
void trace_access(struct trace *trace, struct planned *item, uint32_t form, bool overwrites);
void trace_end_call(struct trace *trace, bool search);

/* Call before the item is freed. */
void trace_release(struct trace *trace, const struct planned *item);

/* The predicted time of the next call's last access, or NO_TIME if nothing should be prefetched. */
int64_t trace_next_call(const struct trace *trace);

#endif
