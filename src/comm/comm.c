/* A comm once it is made: its facts, its stamps, and leaving the other ranks. */
#include "comm/state.h"

#include <stdlib.h>
#include <string.h>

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
    if (status == MTEN_OK) return !comm->notices_unsent;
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
    rings_destroy(comm->rings);
    comm->rings = NULL;
    done &= comm->failure.status == MTEN_OK && comm->kept.count == 0;
    process_unlist(comm, !done);
    if (!done) return;
    if (!process_mpi_ended()) MPI_Comm_free(&comm->mpi);
    cache_clear(&comm->kept);
    free(comm->machines);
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
    library[strcspn(library, ",\n")] = '\0';
    text_add(text, "MPI:");
    /* MPICH pads its version into a column. */
    for (char *rest, *word = strtok_r(library, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest))
        text_add(text, " %s", word);
    text_add(text, " (standard %d.%d)\n", major, minor);
    nccl_transport_report(text);
}
