/* Rings in an MPI shared window. A rank's part of the window holds the rings that lead to it. */
#include "comm/rings.h"

#include "base/util.h"
#include "comm/state.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum {
    SLOTS = 4,
    SLOT_BYTES_MOST = 128 << 10, /* so that a ring stays in a core's cache */
    /* Smaller slots are slower than MPI, so only the setting can bring them about. */
    SLOT_BYTES_LEAST = 4 << 10,
    SHORT_BYTES = 8 << 10, /* a message whose time is mostly latency */
    LINE_BYTES = 64,
    APART_BYTES = 128, /* processors fetch lines in pairs */
    SPINS = 400        /* some microseconds: about what giving way would cost */
};

/* The sender writes the headers, and the receiver `released`. The slots follow. */
struct ring {
    _Alignas(APART_BYTES) _Atomic uint64_t released;
    struct header {
        _Alignas(APART_BYTES) _Atomic uint64_t posted; /* the count of posts, with this one */
        struct stamp stamp;
        int64_t bytes;
    } headers[SLOTS];
};

/* This rank's ends of the two rings with a peer. */
struct link {
    struct ring *out, *in;
    uint64_t posted, known_released, released;
};

struct rings {
    struct comm *comm;
    MPI_Win window;
    int64_t slot_bytes;
    bool crowded; /* the machine has more ranks than they have cores */
    char *scratch;
    const void **pointers;
    int *places;         /* [world.size] among the ranks of this machine */
    struct link links[]; /* by place */
};

static struct link *link_with(struct rings *rings, int peer) {
    return &rings->links[rings->places[peer]];
}

static char *slot_of(const struct rings *rings, struct ring *ring, uint64_t count) {
    return (char *)(ring + 1) + (int64_t)(count % SLOTS) * rings->slot_bytes;
}

void *rings_claim(struct rings *rings, int peer) {
    struct link *link = link_with(rings, peer);
    if (link->posted - link->known_released == SLOTS)
        link->known_released = atomic_load_explicit(&link->out->released, memory_order_acquire);
    return link->posted - link->known_released < SLOTS ? slot_of(rings, link->out, link->posted) : NULL;
}

/* The peer still has the next slot in its cache, from the last time round. Taking it back now, while this
 * rank would only wait, keeps that out of the time of a next message that is as short. */
static void reclaim_next_slot(const struct rings *rings, struct link *link, int64_t bytes) {
    if (bytes > SHORT_BYTES) return;
    const char *slot = slot_of(rings, link->out, link->posted);
    for (int64_t at = 0; at < bytes; at += LINE_BYTES)
#ifdef __x86_64__
        __asm__("prefetchw %0" : : "m"(slot[at])); /* the builtin gives it only with a flag */
#else
        __builtin_prefetch(slot + at, 1);
#endif
}

void rings_post(struct rings *rings, int peer, struct stamp stamp, int64_t bytes) {
    struct link *link = link_with(rings, peer);
    struct header *header = &link->out->headers[link->posted % SLOTS];
    header->stamp = stamp;
    header->bytes = bytes;
    atomic_store_explicit(&header->posted, ++link->posted, memory_order_release);
    reclaim_next_slot(rings, link, bytes);
}

mten_status rings_peek(struct rings *rings, const char *name, int peer, struct stamp stamp, int64_t bytes,
                       const void **slot, struct error *error) {
    struct link *link = link_with(rings, peer);
    struct header *header = &link->in->headers[link->released % SLOTS];
    *slot = NULL;
    if (atomic_load_explicit(&header->posted, memory_order_acquire) != link->released + 1) return MTEN_OK;
    if (!stamp_equal(header->stamp, stamp) || header->bytes != bytes)
        return dispute_open(rings->comm, name, peer, error);
    *slot = slot_of(rings, link->in, link->released);
    return MTEN_OK;
}

void rings_release(struct rings *rings, int peer) {
    struct link *link = link_with(rings, peer);
    atomic_store_explicit(&link->in->released, ++link->released, memory_order_release);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

mten_status rings_pause(struct rings *rings, const char *name, struct patience *patience,
                        const struct late *late, struct error *error) {
    if (!rings->crowded && patience->spins < SPINS) {
        patience->spins++;
        relax();
        return MTEN_OK;
    }
    rings->comm->doing = name;
    mten_status status = comm_pause(rings->comm, patience, late->ranks[0], error);
    return status == MTEN_ERROR_TIMEOUT ? comm_fail_late(rings->comm, name, late, error) : status;
}

struct rings *comm_rings(struct comm *comm) {
    return comm->rings;
}

int64_t rings_slot_bytes(const struct rings *rings) {
    return rings->slot_bytes;
}

char *rings_scratch(struct rings *rings) {
    return rings->scratch;
}

const void **rings_pointers(struct rings *rings) {
    return rings->pointers;
}

/* ---- Start and end ---- */

/* MPI aligns a rank's part to 8 bytes only, so it has room for moving the rings up. */
static int64_t slot_within(int ranks, int64_t part_bytes) {
    int64_t ring_bytes = (part_bytes - APART_BYTES) / (ranks - 1) - (int64_t)sizeof(struct ring);
    return clamp_i64(ring_bytes / SLOTS / LINE_BYTES * LINE_BYTES, 0, SLOT_BYTES_MOST);
}

/* Touching shared memory that the machine lacks kills the process, so most is left to MPI and other jobs. */
int64_t rings_choose_slot(int ranks, int64_t allowed_bytes, int64_t free_bytes) {
    if (ranks < 2) return 0;
    int64_t allowed = slot_within(ranks, allowed_bytes), fitting = slot_within(ranks, free_bytes / 4 / ranks);
    return fitting >= min_i64(allowed, SLOT_BYTES_LEAST) ? min_i64(allowed, fitting) : 0;
}

static int64_t free_shared_bytes(void) {
    struct statvfs status;
    if (statvfs("/dev/shm", &status) != 0) return 0;
    return (int64_t)status.f_bavail * (int64_t)status.f_frsize;
}

static struct ring *ring_between(const struct rings *rings, int from, int to) {
    MPI_Aint bytes;
    int unit;
    char *part;
    if (MPI_Win_shared_query(rings->window, to, &bytes, &unit, &part) != MPI_SUCCESS) return NULL;
    /* Mappings start at a page, so every rank moves up by as much. */
    part += (APART_BYTES - (uintptr_t)part % APART_BYTES) % APART_BYTES;
    int64_t ring_bytes = (int64_t)sizeof(struct ring) + SLOTS * rings->slot_bytes;
    return (struct ring *)(part + (from - (from > to)) * ring_bytes);
}

static bool connect_links(struct rings *rings) {
    const struct comm *comm = rings->comm;
    for (int rank = 0, place = 0; rank < comm->world.size; rank++)
        rings->places[rank] = comm->machines[rank] == comm->machines[comm->rank] ? place++ : -1;
    for (int place = 0; place < comm->local_size; place++) {
        if (place == comm->local_rank) continue;
        struct link *link = &rings->links[place];
        link->out = ring_between(rings, comm->local_rank, place);
        link->in = ring_between(rings, place, comm->local_rank);
        if (!link->out || !link->in) return false;
        memset(link->in, 0, sizeof *link->in);
    }
    return true;
}

/* Ranks that are bound each see only their own cores. */
static bool is_crowded(MPI_Comm local, int ranks) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0) CPU_ZERO(&cores);
    int result = MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof cores, MPI_BYTE, MPI_BOR, local);
    return result != MPI_SUCCESS || CPU_COUNT(&cores) < ranks;
}

static int64_t least_of_all(MPI_Comm local, int64_t mine) {
    return MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_INT64_T, MPI_MIN, local) == MPI_SUCCESS ? mine : 0;
}

/* A window that only some ranks have cannot be freed, since that is collective. */
static bool open_window(struct rings *rings, MPI_Comm local) {
    int64_t ring_bytes = (int64_t)sizeof(struct ring) + SLOTS * rings->slot_bytes;
    void *part;
    bool made = MPI_Win_allocate_shared(APART_BYTES + (rings->comm->local_size - 1) * ring_bytes, 1,
                                        MPI_INFO_NULL, local, &part, &rings->window) == MPI_SUCCESS;
    if (!least_of_all(local, made)) return false;
    MPI_Win_set_errhandler(rings->window, MPI_ERRORS_RETURN);
    if (least_of_all(local, connect_links(rings))) return true;
    MPI_Win_free(&rings->window);
    return false;
}

static void free_rings(struct rings *rings) {
    if (!rings) return;
    free(rings->scratch);
    free(rings->pointers);
    free(rings->places);
    free(rings);
}

static struct rings *allocate_rings(struct comm *comm, int64_t slot_bytes) {
    struct rings *rings = calloc(1, sizeof *rings + (size_t)comm->local_size * sizeof *rings->links);
    if (!rings) return NULL;
    rings->comm = comm;
    rings->scratch = aligned_alloc(LINE_BYTES, 2 * (size_t)slot_bytes);
    rings->pointers = calloc((size_t)comm->local_size, sizeof *rings->pointers);
    rings->places = calloc((size_t)comm->world.size, sizeof *rings->places);
    if (rings->scratch && rings->pointers && rings->places) return rings;
    free_rings(rings);
    return NULL;
}

struct rings *rings_create(struct comm *comm, MPI_Comm local) {
    int64_t wish = rings_choose_slot(comm->local_size, comm->settings->shared_bytes, free_shared_bytes());
    struct rings *rings = wish > 0 ? allocate_rings(comm, wish) : NULL;
    int64_t slot_bytes = least_of_all(local, rings ? wish : 0);
    if (rings && slot_bytes > 0) {
        rings->slot_bytes = slot_bytes;
        rings->crowded = is_crowded(local, comm->local_size);
        if (open_window(rings, local)) return rings;
    }
    free_rings(rings);
    return NULL;
}

void rings_destroy(struct rings *rings) {
    if (rings && !process_mpi_ended()) MPI_Win_free(&rings->window);
    free_rings(rings);
}
