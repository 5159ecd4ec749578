/* The choice of what carries a GPU's data. */
#include "comm/state.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* What a rank tells the others. It has no padding, so it can be compared as bytes. */
struct seat {
    int machine;
    uint32_t host_id; /* NCCL takes ranks with different NCCL_HOSTIDs to be on different machines */
    char bus_id[BUS_ID_BYTES];
    int rank;
    int adopts;
};

/* As NCCL decides it. The MIG instances of a card have UUIDs of their own, but one bus id. */
static bool same_gpu(const struct seat *a, const struct seat *b) {
    return a->machine == b->machine && a->host_id == b->host_id &&
           memcmp(a->bus_id, b->bus_id, sizeof a->bus_id) == 0;
}

static int compare_seats(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct seat));
}

/* Gives the same answer on every rank. */
static mten_status choose(const struct comm *comm, struct seat *seats, bool *use_nccl, struct error *error) {
    int size = comm->world.size, sharer = 0;
    int64_t wish = comm->settings->transport;
    bool adopts = seats[0].adopts;
    for (int rank = 1; rank < size; rank++)
        if (seats[rank].adopts != seats[0].adopts)
            return FAIL_ARGUMENT(error, "rank %d gave an NCCL communicator and rank %d did not",
                                 adopts ? 0 : rank, adopts ? rank : 0);
    qsort(seats, (size_t)size, sizeof *seats, compare_seats);
    for (int i = size - 1; i > 0; i--)
        if (same_gpu(&seats[i - 1], &seats[i])) sharer = i;
    /* The caller's communicator exists, so NCCL has accepted its ranks wherever they are. */
    *use_nccl = wish != TRANSPORT_MPI && (adopts || (size > 1 && !sharer));
    if (*use_nccl || !sharer || wish != TRANSPORT_NCCL) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_UNAVAILABLE,
                "MTEN_TRANSPORT is nccl, but ranks %d and %d share a GPU, which NCCL refuses; start one rank "
                "for each GPU, or unset it",
                seats[sharer - 1].rank, seats[sharer].rank);
}

static mten_status agree_choice(struct comm *comm, bool adopts, bool *use_nccl, struct error *error) {
    struct seat mine = {.machine = comm->machines[comm->rank], .rank = comm->rank, .adopts = adopts};
    const char *host_id = getenv("NCCL_HOSTID");
    if (host_id) mine.host_id = XXH32(host_id, strlen(host_id), 0);
    memcpy(mine.bus_id, comm->device->bus_id, sizeof mine.bus_id);
    struct seat *seats = calloc((size_t)comm->world.size, sizeof *seats);
    if (!seats) return FAIL_MEMORY(error);
    mten_status status = comm_all_gather(comm, &mine, seats, sizeof mine, error);
    if (status == MTEN_OK) status = choose(comm, seats, use_nccl, error);
    free(seats);
    return status;
}

static mten_status watch(void *watcher, struct error *error) {
    struct comm *comm = watcher;
    TRY(comm_listen(comm, error));
    return comm->nccl ? comm->nccl->ops->check(comm->nccl, error) : MTEN_OK;
}

static mten_status attach(struct comm *comm, void *nccl_comm, struct error *error) {
    bool use_nccl = false;
    TRY(agree_choice(comm, nccl_comm != NULL, &use_nccl, error));
    if (!use_nccl) return MTEN_OK;
    TRY(comm_agree(comm, nccl_transport_probe(comm, nccl_comm, error), error));
    return nccl_transport_create(comm, nccl_comm, &comm->nccl, error);
}

mten_status comm_attach_device(struct comm *comm, struct device *device, void *nccl_comm,
                               struct error *error) {
    if (device->kind != MTEN_DEVICE_CUDA) return MTEN_OK;
    comm->device = device;
    mten_status status = attach(comm, nccl_comm, error);
    if (status != MTEN_OK) {
        comm->device = NULL;
        /* The peers may be inside NCCL, where only a notice reaches them. */
        if (status_poisons(status)) comm_announce_failure(comm, error);
        return status;
    }
    device->watch = watch;
    device->watcher = comm;
    return MTEN_OK;
}

struct transport *comm_transport(struct comm *comm, mten_device device) {
    return device == MTEN_DEVICE_CUDA && comm->nccl ? comm->nccl : &comm->host;
}
