/* Paging for a call: making room, fetching on demand, and fetching ahead. */
#include "offload/pager.h"

#include "offload/residency.h"

#include <inttypes.h>

enum {
    HORIZON_STEPS = 16, /* how far ahead a prefetch may be */
    HORIZON_ACCESSES = 64,
    IDLE_SHARE = 8, /* cached blocks may leave this part of the budget idle to spare calls to the driver */
    NEAR_SHARE = 4, /* and to that end a victim may be due in this part of the time of the best one */
    CALL_DECAY = 16 /* calls over which the need of a large one fades */
};

static mten_status fail_for_room(int64_t bytes, struct error *error) {
    return FAIL(error, MTEN_ERROR_MEMORY, "the device has no room for %" PRId64 " bytes", bytes);
}

static mten_status evict_for_room(struct memory *memory, struct planned *victim, struct error *error) {
    memory->pressed_at = memory->planner.now;
    return residency_evict(paged_of(victim)->buffer, error);
}

/* A part of the way to the item's next use, or through a step if only that is known. */
static int64_t part_way_to(const struct memory *memory, const struct planned *item) {
    int64_t due = planner_due(item),
            now = due < DUE_PREDICTED ? memory->step : DUE_PREDICTED + memory->planner.now;
    if (due < DUE_UNKNOWN) return now + (due - now) / NEAR_SHARE;
    return memory->trace.period > 0 ? now + memory->trace.period / NEAR_SHARE : due;
}

/* Freeing a block waits for the whole CUDA device. So a victim whose block can be used as it is comes before
 * a better one of another size, or a little idle room in blocks of other sizes. */
static struct planned *victim_to_recycle(const struct memory *memory, int64_t bytes, int64_t after) {
    const struct pool *pool = &memory->pools[memory->space];
    if (!memory->cuda || pool_has_at_hand(pool, bytes)) return NULL;
    if (pool->cached_bytes >= bytes + memory->budget_bytes / IDLE_SHARE) return NULL;
    struct planned *best = planner_victim(&memory->planner, after);
    if (!best || best->bytes == bytes) return best;
    return planner_victim_of_size(&memory->planner, bytes, max_i64(after, part_way_to(memory, best)));
}

static mten_status make_room(struct memory *memory, int64_t bytes, int64_t after, struct error *error) {
    struct planned *victim = victim_to_recycle(memory, bytes, after);
    if (victim) return evict_for_room(memory, victim, error);
    while (pool_room_bytes(&memory->pools[memory->space]) < bytes) {
        victim = planner_victim(&memory->planner, after);
        if (!victim) return fail_for_room(bytes, error);
        TRY(evict_for_room(memory, victim, error));
    }
    return MTEN_OK;
}

/* The device may run out before the budget does, and then more is evicted. */
static mten_status take_block(struct buffer *buffer, enum stream stream, int64_t after, struct error *error) {
    struct memory *memory = buffer->memory;
    for (;;) {
        struct block *block;
        struct error refusal;
        mten_status status =
            pool_take(&memory->pools[memory->space], buffer->bytes, stream, &block, &refusal);
        if (status == MTEN_OK) {
            buffer_attach(buffer, block);
            return block ? MTEN_OK : fail_for_room(buffer->bytes, error);
        }
        bool can_help = status == MTEN_ERROR_MEMORY && memory->cuda;
        struct planned *victim = can_help ? planner_victim(&memory->planner, after) : NULL;
        if (!victim) return FAIL(error, status, "%s", refusal.message);
        TRY(evict_for_room(memory, victim, error));
    }
}

mten_status pager_bring(struct buffer *buffer, enum access_mode mode, enum stream stream, int64_t after,
                        int64_t *page_ins, struct error *error) {
    struct paged *paged = buffer->paged;
    TRY(make_room(buffer->memory, paged->item.bytes, after, error));
    bool away = planner_is_away(&paged->item), loads = away && mode != ACCESS_OVERWRITE;
    if (loads && paged->host && !buffer->memory->cuda) {
        TRY(residency_take_back(buffer, error));
    } else {
        TRY(take_block(buffer, loads ? STREAM_COPY : stream, after, error));
        paged->hollow = away;
        mten_status status = loads ? residency_load(buffer, error) : MTEN_OK;
        if (status != MTEN_OK) residency_drop_block(buffer);
        TRY(status);
    }
    *page_ins += loads;
    residency_update(buffer);
    return MTEN_OK;
}

mten_status pager_check_fit(const struct memory *memory, int64_t earlier_bytes, struct error *error) {
    int64_t held_bytes = memory->planner.held_bytes;
    if (memory->budget_bytes == 0 || held_bytes <= memory->budget_bytes) return MTEN_OK;
    error_set(error, MTEN_ERROR_MEMORY,
              "%" PRId64 " bytes are needed on the device at once, and the budget (MTEN_BUDGET) is %" PRId64,
              held_bytes, memory->budget_bytes);
    if (earlier_bytes == 0) return MTEN_ERROR_MEMORY;
    return FAIL(error, MTEN_ERROR_MEMORY,
                "%s; %" PRId64 " of them are pinned, acquired or in use by other calls", error->message,
                earlier_bytes);
}

static struct paged *paged_at(const struct access *access) {
    return access->buffer ? access->buffer->paged : NULL;
}

static void record_call(struct memory *memory, const struct access *accesses, int count) {
    uint32_t form = 1;
    for (int i = 0; i < count; i++)
        if (paged_at(&accesses[i])) form = form * 3 + accesses[i].mode;
    for (int i = 0; i < count; i++)
        if (paged_at(&accesses[i]))
            trace_access(&memory->trace, &paged_at(&accesses[i])->item, form,
                         accesses[i].mode == ACCESS_OVERWRITE);
    trace_end_call(&memory->trace, memory->pressed_at != NO_TIME);
}

mten_status pager_admit(struct memory *memory, enum stream stream, const struct access *accesses, int count,
                        struct error *error) {
    int64_t earlier_bytes = memory->planner.held_bytes;
    for (int i = 0; i < count; i++)
        if (paged_at(&accesses[i])) residency_update(accesses[i].buffer);
    TRY(pager_check_fit(memory, earlier_bytes, error));
    memory->call_bytes = max_i64(memory->planner.held_bytes - earlier_bytes,
                                 memory->call_bytes - memory->call_bytes / CALL_DECAY);
    if (memory->budget_bytes > 0) record_call(memory, accesses, count);
    /* Reads come first, since one buffer may be both read and overwritten. */
    for (int overwrites = 0; overwrites < 2; overwrites++)
        for (const struct access *access = accesses; access < accesses + count; access++)
            if (paged_at(access) && !access->buffer->block &&
                (access->mode == ACCESS_OVERWRITE) == overwrites)
                TRY(pager_bring(access->buffer, access->mode, stream, NO_TIME,
                                &memory->counters->demand_stalls, error));
    return MTEN_OK;
}

/* Past a plan's last step only the trace knows more. The CPU's copies do not overlap with its work, so it has
 * nothing to gain from looking past the next call. */
static struct outlook look_out(const struct memory *memory) {
    struct outlook outlook = {.next_call = NO_TIME,
                              .free_bytes = pool_room_bytes(&memory->pools[memory->space]),
                              .budget_bytes = memory->budget_bytes,
                              .call_bytes = memory->call_bytes};
    int64_t predicted = trace_next_call(&memory->trace), depth = 0;
    if (memory->step + 1 < memory->steps) {
        outlook.next_call = memory->step + 1;
        depth = HORIZON_STEPS;
    } else if (predicted != NO_TIME) {
        outlook.next_call = DUE_PREDICTED + predicted;
        depth = HORIZON_ACCESSES;
    }
    outlook.horizon = outlook.next_call + (memory->cuda ? depth : 0);
    return outlook;
}

static mten_status prefetch(struct memory *memory, struct error *error) {
    for (;;) {
        struct outlook outlook = look_out(memory);
        int64_t after;
        struct planned *item = planner_prefetch(&memory->planner, &outlook, &after);
        if (!item) return MTEN_OK;
        if (item->stated != NO_TIME && item->stated < memory->step) {
            item->stated = NO_TIME; /* its step went by without it */
        } else {
            TRY(pager_bring(paged_of(item)->buffer, ACCESS_READ, STREAM_COPY, after,
                            &memory->counters->prefetches, error));
            item->ahead = true;
        }
        planner_update(&memory->planner, item);
    }
}

/* Runs before the call's own work is submitted, so that the copies wait only for earlier work and overlap
 * with it. A failure is not this call's: it comes again if the move turns out to be needed. */
static void look_ahead(struct memory *memory) {
    struct error ignored;
    if (prefetch(memory, &ignored) != MTEN_OK) return;
    struct planned *next = planner_next_arrival(&memory->planner);
    if (next && !next->on_host && planner_due(next) != memory->read_ahead_due) {
        spill_read_ahead(&memory->spill, paged_of(next)->file_offset, next->bytes);
        memory->read_ahead_due = planner_due(next);
    }
    /* If this call needed room the next is likely to, and a clean victim gives it at once. */
    if (!memory->cuda || memory->pressed_at != memory->planner.now) return;
    struct planned *victim = planner_victim(&memory->planner, NO_TIME);
    /* In a host tier that is nearly full, the copy would be the first to be pushed out. */
    if (victim && pool_room_bytes(&memory->pools[SPACE_PINNED]) >= victim->bytes + memory->call_bytes)
        residency_clean(paged_of(victim)->buffer, &ignored);
}

void pager_commit(struct memory *memory, const struct access *accesses, int count) {
    bool any_paged = false;
    for (int i = 0; i < count; i++) {
        struct paged *paged = paged_at(&accesses[i]);
        if (!paged) continue;
        any_paged = true;
        paged->item.ahead = false;
        if (accesses[i].mode == ACCESS_READ)
            residency_update(paged->buffer);
        else
            residency_dirty(paged->buffer);
    }
    if (any_paged && memory->budget_bytes > 0) look_ahead(memory);
}

void pager_let_go(struct buffer *buffer) {
    if (buffer->paged->hollow)
        residency_drop_block(buffer);
    else
        residency_update(buffer);
}
