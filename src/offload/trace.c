/* Finds the period of the access sequence, and predicts each item's next access from it. */
#include "offload/trace.h"

#include "base/util.h"

#include <stdlib.h>

enum {
    LONG_GAP = 16,     /* a surprise at an item that was used more recently, and not paged, is no clue */
    PROOF = 512,       /* agreeing accesses that settle a period */
    KIN_LOOKS = 256,   /* earlier accesses of a family that are tried as the twin */
    GAP_LOOKS = 16,    /* gaps over which a twin of no kin is sought */
    HEIR_HOPS = 8,     /* temporaries through which a role is handed on */
    MISFIT_LIMIT = 32, /* at which the period is given up */
    TRUST_LEAST = -2,
    TRUST_MOST = 4,
    ACCESS_CREDIT = 512, /* so a search that reads a whole period can be repeated 512 times in it */
    ITEM_COST = 16       /* of ranking an item anew, in records read */
};

/* One access. A family is an item and its heirs: when an item is released, an output of its size made by the
 * last call that used it takes over, as a new weight does from the old one. Of several, the oldest is heeded.
 */
struct record {
    struct planned *owner;  /* if this is the last access of an item that still exists */
    int64_t previous, next; /* accesses of the same item */
    int64_t kin;      /* `previous`; for a first access, the last one of the item that it took over from */
    int64_t family;   /* the time of the family's first access */
    int64_t expected; /* the last access of the item that is predicted one period after this one */
    int64_t bytes;
    uint32_t form;
    uint16_t slot; /* in its call */
    bool overwrites;
};

bool trace_init(struct trace *trace, struct planner *planner) {
    *trace = (struct trace){.planner = planner, .call_start = planner->now, .surprise = NO_TIME};
    trace->records = calloc(TRACE_RECORDS, sizeof *trace->records);
    return trace->records != NULL;
}

void trace_destroy(struct trace *trace) {
    free(trace->records);
}

static bool recalls(const struct trace *trace, int64_t time) {
    return time >= 0 && time < trace->planner->now && time >= trace->planner->now - TRACE_RECORDS;
}

static struct record *at(const struct trace *trace, int64_t time) {
    return &trace->records[(uint64_t)time % TRACE_RECORDS];
}

static bool is_birth(const struct record *record) {
    return record->previous == NO_TIME && record->overwrites;
}

static int64_t gap_at(const struct trace *trace, int64_t time) {
    return at(trace, time)->previous == NO_TIME ? 0 : time - at(trace, time)->previous;
}

static bool is_paged(const struct planned *item) {
    return item->ahead || planner_is_away(item);
}

/* Whether the access has a twin of the same form. */
static bool fits(const struct trace *trace, int64_t time, int64_t period) {
    if (period <= 0 || period > TRACE_RECORDS / 2 || !recalls(trace, time - period)) return false;
    const struct record *record = at(trace, time), *twin = at(trace, time - period);
    return record->form == twin->form && record->slot == twin->slot;
}

/* How many accesses, from `time` back, play the roles of their twins. */
static int64_t agreement(struct trace *trace, int64_t time, int64_t period, int64_t most) {
    int64_t run = 0;
    for (; run < most && fits(trace, time, period); run++, time--)
        if (gap_at(trace, time) != gap_at(trace, time - period) &&
            at(trace, time)->family != at(trace, time - period)->family)
            break;
    trace->credit -= run + 1;
    return run;
}

/* The item that is predicted one period after `time`, or NULL. */
static struct planned *expected_after(const struct trace *trace, int64_t time) {
    if (!recalls(trace, time) || !recalls(trace, at(trace, time)->expected)) return NULL;
    struct planned *item = at(trace, at(trace, time)->expected)->owner;
    return item && item->predicted == time + trace->period ? item : NULL;
}

/* Predicts the item one period after `time`, if that is still to come and no other item is. */
static bool predict(struct trace *trace, struct planned *item, int64_t time) {
    if (time == NO_TIME || time + trace->period < trace->planner->now || expected_after(trace, time))
        return false;
    at(trace, time)->expected = item->last_access;
    item->predicted = time + trace->period;
    item->overwritten = at(trace, time)->overwrites;
    return true;
}

/* Compares what was predicted for `time` with the item that came. */
static void judge(struct trace *trace, const struct planned *item, int64_t time) {
    if (item->predicted == time) {
        trace->trust = min_i64(trace->trust + is_paged(item), TRUST_MOST);
        return;
    }
    struct planned *absent = trace->period ? expected_after(trace, time - trace->period) : NULL;
    if (absent) {
        trace->trust = max_i64(trace->trust - is_paged(absent), TRUST_LEAST);
        absent->predicted = NO_TIME;
        planner_update(trace->planner, absent);
    }
    int64_t gap = gap_at(trace, time);
    bool is_clue = gap > 0 && (gap >= LONG_GAP || is_paged(item));
    if (is_clue && (trace->surprise == NO_TIME || gap > gap_at(trace, trace->surprise)))
        trace->surprise = time;
}

void trace_access(struct trace *trace, struct planned *item, uint32_t form, bool overwrites) {
    int64_t time = trace->planner->now++, previous = item->last_access;
    int64_t family = previous == NO_TIME ? time : previous;
    if (recalls(trace, previous)) {
        family = at(trace, previous)->family;
        at(trace, previous)->next = time;
        at(trace, previous)->owner = NULL;
    }
    *at(trace, time) = (struct record){.owner = item,
                                       .previous = previous,
                                       .next = NO_TIME,
                                       .kin = previous,
                                       .family = family,
                                       .expected = NO_TIME,
                                       .bytes = item->bytes,
                                       .form = form,
                                       .slot = (uint16_t)(time - trace->call_start),
                                       .overwrites = overwrites};
    judge(trace, item, time);
    item->last_access = item->touched = time;
    item->gap = gap_at(trace, time);
    item->predicted = NO_TIME;
    bool fit = fits(trace, time, trace->period);
    if (fit) predict(trace, item, at(trace, time - trace->period)->next);
    planner_update(trace->planner, item);
    trace->misfits = fit || !trace->period ? max_i64(trace->misfits - 1, 0) : trace->misfits + 1;
    trace->credit = min_i64(trace->credit + ACCESS_CREDIT, TRACE_RECORDS);
}

/* The first access from `start` on by the family of the access at `time`, if the family is older than that.
 */
static int64_t first_of_family(const struct trace *trace, int64_t time, int64_t start) {
    while (at(trace, time)->kin >= start)
        time = at(trace, time)->kin;
    return is_birth(at(trace, time)) ? NO_TIME : time;
}

/* Predicts every item that was used in the last period. Where that period is not known to repeat the one
 * before it, as at the start of a program's second step, an item is taken to go on in its family's role. */
static void adopt(struct trace *trace, int64_t period) {
    struct planner *planner = trace->planner;
    planner_forget_predicted(planner);
    trace->period = period;
    trace->misfits = 0;
    trace->credit -= period + ITEM_COST * planner->item_count;
    int64_t start = planner->now - period,
            proven = planner->now - agreement(trace, planner->now - 1, period, period);
    for (int64_t time = planner->now - 1; time >= start; time--) {
        struct planned *item = at(trace, time)->owner;
        if (!item) continue;
        int64_t by_twin = fits(trace, time, period) ? at(trace, time - period)->next : NO_TIME;
        if ((time >= proven && predict(trace, item, by_twin)) ||
            predict(trace, item, first_of_family(trace, time, start)) || predict(trace, item, by_twin))
            planner_update(planner, item);
    }
}

struct candidate {
    int64_t period, agreement;
};

static void consider(struct trace *trace, int64_t twin, struct candidate *best) {
    if (twin >= trace->call_start) return;
    int64_t period = trace->surprise - twin, run = agreement(trace, trace->surprise, period, PROOF);
    if (run > best->agreement) *best = (struct candidate){period, run};
}

/* The surprise's twin is an earlier access by its family, or else one that came after the same gap. */
static struct candidate find_period(struct trace *trace) {
    struct candidate best = {0, 0};
    int64_t previous = at(trace, trace->surprise)->previous, twin = previous;
    for (int look = 0; look < KIN_LOOKS && recalls(trace, twin) && best.agreement < PROOF; look++) {
        consider(trace, twin, &best);
        twin = at(trace, twin)->kin;
    }
    int64_t gap = trace->surprise - previous;
    int64_t first = trace->surprise - min_i64(GAP_LOOKS * gap + PROOF, TRACE_RECORDS / 2);
    for (twin = previous; twin >= first && recalls(trace, twin) && best.agreement < PROOF; twin--)
        if (gap_at(trace, twin) == gap) consider(trace, twin, &best);
    trace->credit -= previous - twin;
    return best;
}

static void search_period(struct trace *trace) {
    struct candidate best = find_period(trace);
    if (best.period == 0 || best.period == trace->period) return;
    /* A period shorter than the gap could never foresee this access, however well it fits the rest. */
    bool could_foresee = trace->period >= gap_at(trace, trace->surprise);
    if (!could_foresee || best.agreement > agreement(trace, trace->call_start - 1, trace->period, PROOF))
        adopt(trace, best.period);
}

void trace_end_call(struct trace *trace, bool search) {
    if (search && trace->surprise != NO_TIME && trace->credit > 0) search_period(trace);
    if (trace->misfits >= MISFIT_LIMIT) {
        planner_forget_predicted(trace->planner);
        trace->period = trace->misfits = 0;
    }
    trace->call_start = trace->planner->now;
    trace->surprise = NO_TIME;
}

static int64_t call_end(const struct trace *trace, int64_t time) {
    while (recalls(trace, time + 1) && at(trace, time + 1)->slot > 0)
        time++;
    return time;
}

/* The birth, in the call of the access `last`, that is best placed to take over from it; or NO_TIME. */
static int64_t find_heir(const struct trace *trace, int64_t last) {
    const struct record *parent = at(trace, last);
    if (is_birth(parent)) return NO_TIME;
    int64_t heir = NO_TIME, youngest = parent->family, end = call_end(trace, last);
    for (int64_t time = last - parent->slot; time <= end && recalls(trace, time); time++) {
        const struct record *output = at(trace, time);
        if (!is_birth(output) || output->bytes != parent->bytes || output->family <= youngest) continue;
        if (output->kin == NO_TIME) return time;
        heir = time;
        youngest = output->family;
    }
    return heir;
}

void trace_release(struct trace *trace, const struct planned *item) {
    int64_t last = item->last_access;
    if (!recalls(trace, last)) return;
    at(trace, last)->owner = NULL;
    int64_t family = at(trace, last)->family;
    /* The heir may be a temporary that was released first. */
    for (int hop = 0; hop < HEIR_HOPS && !at(trace, last)->owner; hop++) {
        int64_t heir = find_heir(trace, last);
        if (heir == NO_TIME) return;
        at(trace, heir)->kin = last;
        for (int64_t time = heir; time != NO_TIME; time = at(trace, time)->next) {
            at(trace, time)->family = family;
            last = time;
        }
    }
}

int64_t trace_next_call(const struct trace *trace) {
    if (trace->period == 0 || trace->trust < 0) return NO_TIME;
    return call_end(trace, trace->planner->now - trace->period) + trace->period;
}
