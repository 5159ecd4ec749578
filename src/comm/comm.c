/* The life of a comm: joining the ranks, and leaving them. */
#include "comm/state.h"

#include <stdlib.h>
#include <string.h>

enum { FAN_OUT = 32, TAG_LIMIT_LEAST = 32767 };

#define TRY_MPI(comm, function, ...) TRY(comm_check_mpi(comm, function(__VA_ARGS__), #function, error))

static mten_status check_parent(MPI_Comm parent, struct error *error) {
    if (parent == MPI_COMM_NULL) return FAIL_ARGUMENT(error, "the communicator is MPI_COMM_NULL");
    int is_inter = 0;
    MPI_Comm_test_inter(parent, &is_inter);
    return is_inter ? FAIL_ARGUMENT(error, "the communicator is an intercommunicator") : MTEN_OK;
}

/* The copy is not to be used before all ranks have come, and MPI may write its handle until then. */
static mten_status duplicate(struct comm *comm, MPI_Comm parent, struct error *error) {
    MPI_Request request;
    TRY_MPI(comm, MPI_Comm_idup, parent, &comm->mpi, &request);
    struct patience patience = {0};
    for (int done = 0; !done;) {
        TRY_MPI(comm, MPI_Test, &request, &done, MPI_STATUS_IGNORE);
        if (!done && patience_pause(&patience) > comm->settings->timeout)
            return FAIL(error, MTEN_ERROR_TIMEOUT,
                        "timed out after %g s (MTEN_TIMEOUT) waiting for all ranks to create the context",
                        comm->settings->timeout);
    }
    TRY_MPI(comm, MPI_Comm_set_errhandler, comm->mpi, MPI_ERRORS_RETURN);
    return MTEN_OK;
}

/* A machine is known by its lowest rank. */
static mten_status find_machines(struct comm *comm, MPI_Comm local, struct error *error) {
    MPI_Comm_rank(local, &comm->local_rank);
    MPI_Comm_size(local, &comm->local_size);
    int machine = comm->rank;
    TRY_MPI(comm, MPI_Bcast, &machine, 1, MPI_INT, 0, local);
    TRY_MPI(comm, MPI_Allgather, &machine, 1, MPI_INT, comm->machines, 1, MPI_INT, comm->mpi);
    return MTEN_OK;
}

/* These calls block, but all ranks have just arrived. */
static mten_status meet_neighbours(struct comm *comm, struct error *error) {
    MPI_Comm local;
    TRY_MPI(comm, MPI_Comm_split_type, comm->mpi, MPI_COMM_TYPE_SHARED, comm->rank, MPI_INFO_NULL, &local);
    mten_status status = find_machines(comm, local, error);
    if (status == MTEN_OK) comm->rings = rings_create(comm, local);
    MPI_Comm_free(&local);
    return status;
}

static mten_status join(struct comm *comm, MPI_Comm parent, struct error *error) {
    int *tag_limit, found = 0;
    TRY_MPI(comm, MPI_Comm_get_attr, MPI_COMM_WORLD, MPI_TAG_UB, &tag_limit, &found);
    comm->tag_count = (int64_t)(found ? *tag_limit : TAG_LIMIT_LEAST) + 1 - TAG_FIRST_FREE;
    TRY_MPI(comm, MPI_Comm_rank, parent, &comm->rank);
    TRY_MPI(comm, MPI_Comm_size, parent, &comm->world.size);
    comm->world.machine = comm->machines = calloc((size_t)comm->world.size, sizeof *comm->machines);
    comm->notice_requests = calloc((size_t)comm->world.size, sizeof(MPI_Request));
    if (!comm->machines || !comm->notice_requests) return FAIL_MEMORY(error);
    TRY(duplicate(comm, parent, error));
    return meet_neighbours(comm, error);
}

mten_status comm_create(const void *mpi_comm, const struct settings *settings, struct comm **comm,
                        struct error *error) {
    TRY(process_need_mpi(!mpi_comm, error));
    MPI_Comm parent = mpi_comm ? *(const MPI_Comm *)mpi_comm : MPI_COMM_WORLD;
    TRY(check_parent(parent, error));
    struct comm *made = calloc(1, sizeof *made);
    if (!made) return FAIL_MEMORY(error);
    made->mpi = MPI_COMM_NULL;
    made->settings = settings;
    made->first_settings = *settings;
    made->fan_out = FAN_OUT;
    made->doing = "no collective";
    made->host = (struct transport){.ops = &mpi_transport_ops, .name = "mpi", .comm = made};
    made->notices = (struct mailbox){.tag = TAG_NOTICE, .request = MPI_REQUEST_NULL};
    made->accounts = (struct mailbox){.tag = TAG_ACCOUNT, .request = MPI_REQUEST_NULL};
    process_list(made);
    mten_status status = join(made, parent, error);
    if (status == MTEN_OK) {
        *comm = made;
        return MTEN_OK;
    }
    comm_fail(made, error);
    process_unlist(made, true);
    return status;
}

/* A rank that has to wait here tells the others, in case they are in a call that it will never make. Those
 * notices, like accounts, are all read, since a message left unread could reach a later communicator. */
static mten_status meet_to_leave(struct comm *comm, char *told, struct error *error) {
    if (!told) return FAIL_MEMORY(error);
    const char *name = "the context's end";
    char mine = 0;
    comm->farewell = FAREWELL_SILENT;
    TRY(comm_all_gather_as(comm, name, (struct stamp){0}, &mine, told, 1, error));
    mine = comm->farewell == FAREWELL_TOLD ? 1 : 0;
    comm->farewell = FAREWELL_MET;
    for (struct patience patience = {0}; comm->letters;)
        TRY(comm_pause(comm, &patience, -1, error));
    TRY(comm_all_gather_as(comm, name, (struct stamp){0}, &mine, told, 1, error));
    int notices = 0;
    for (int peer = 0; peer < comm->world.size; peer++)
        notices += peer != comm->rank && told[peer];
    for (struct patience patience = {0};
         comm->departures < notices || comm->accounts.request != MPI_REQUEST_NULL;)
        TRY(comm_pause(comm, &patience, -1, error));
    return MTEN_OK;
}

bool comm_take_leave(struct comm *comm) {
    if (process_mpi_ended()) return true;
    struct error error;
    char *told = calloc((size_t)comm->world.size, 1);
    mten_status status = meet_to_leave(comm, told, &error);
    free(told);
    if (status == MTEN_OK) {
        rings_destroy(comm->rings); /* every rank has just been heard from, so none will keep this waiting */
        comm->rings = NULL;
        return !comm->notices_unsent;
    }
    comm_fail(comm, &error);
    comm_tell_failure(comm);
    return false;
}

void comm_destroy(struct comm *comm) {
    if (!comm) return;
    struct error recorded;
    if (comm->nccl) comm->nccl->ops->drain(comm->nccl, &recorded);
    bool done = comm_take_leave(comm);
    if (comm->nccl) comm->nccl->ops->destroy(comm->nccl);
    comm->nccl = NULL;
    if (comm->device) {
        comm->device->watch = NULL;
        comm->device->watcher = NULL;
    }
    done &= comm->failure.status == MTEN_OK && comm->kept.count == 0;
    process_unlist(comm, !done);
    if (!done) return;
    if (process_mpi_ended())
        rings_destroy(comm->rings);
    else
        MPI_Comm_free(&comm->mpi);
    cache_clear(&comm->kept);
    free(comm->machines);
    free(comm->notice_requests);
    free(comm);
}

int comm_rank(const struct comm *comm) {
    return comm->rank;
}

const struct world *comm_world(const struct comm *comm) {
    return &comm->world;
}

int comm_local_rank(const struct comm *comm) {
    return comm->local_rank;
}

int comm_local_size(const struct comm *comm) {
    return comm->local_size;
}

struct journal *comm_journal(struct comm *comm) {
    return &comm->journal;
}

struct stamp comm_next_stamp(struct comm *comm, const char *name, uint64_t detail) {
    uint64_t hash = comm->recent[comm->stamp_count++ % RECENT_STAMPS].hash;
    hash = journal_mix(hash, journal_hash_at(&comm->journal, comm->journal.count));
    hash = journal_mix(journal_mix_name(hash, name), detail);
    comm->recent[comm->stamp_count % RECENT_STAMPS] =
        (struct stamp_record){hash, name, comm->journal.count, 0};
    comm->doing = name;
    return (struct stamp){comm->stamp_count, hash};
}

void comm_report(struct text *text) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length, major = 0, minor = 0;
    MPI_Get_library_version(library, &length);
    MPI_Get_version(&major, &minor);
    text_add(text, "MPI: %.*s (standard %d.%d)\n", (int)strcspn(library, ",\n"), library, major, minor);
    nccl_transport_report(text);
}
