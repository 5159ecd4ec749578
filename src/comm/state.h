/* The inside of a comm, shared by the files of this folder. */
#ifndef COMM_STATE_H
#define COMM_STATE_H

#include "base/cache.h"
#include "comm/journal.h"
#include "comm/transport.h"

#include <mpi.h>

enum { TAG_NOTICE, TAG_ACCOUNT, TAG_FAREWELL, TAG_FIRST_FREE };
enum { RECENT_STAMPS = 128, ACCOUNT_TEXT_BYTES = 160 };

/* What a rank tells all others unasked: that it has failed, or with MTEN_OK, that it is leaving. */
struct notice {
    int64_t stamp_count;
    struct error cause;
};

/* What a rank has done lately. The arrays go round, and are indexed by the number of the stamp or call. */
struct account {
    int64_t stamp_count, call_count;
    bool accuses; /* the sender has had data with a foreign stamp from the receiver */
    char doing[32];
    uint64_t stamp_hashes[RECENT_STAMPS], call_hashes[JOURNAL_CALLS];
    char calls[JOURNAL_CALLS][ACCOUNT_TEXT_BYTES];
};

struct stamp_record {
    uint64_t hash;
    const char *name;
    int64_t call;    /* the last in the journal at the time */
    uint64_t ticket; /* on STREAM_COMM, behind what was queued for it; or 0 */
};

/* Takes messages of one tag from any rank. */
struct mailbox {
    int tag, sender;
    MPI_Request request;
};

enum farewell { FAREWELL_NONE, FAREWELL_SILENT, FAREWELL_TOLD, FAREWELL_MET };

struct comm {
    MPI_Comm mpi;
    bool joined; /* `mpi` may be used */
    const struct settings *settings;
    struct settings first_settings; /* for the process's exit, when `settings` may be gone */
    int rank, local_rank, local_size;
    struct world world;
    int *machines;
    int fan_out; /* a small agreement passes between at most this many ranks in one stage */
    int64_t stamp_count, tag_count;
    struct stamp_record recent[RECENT_STAMPS];
    struct journal journal;
    const char *doing; /* the collective that was last waited for */

    struct transport host;
    struct rings *rings; /* or NULL */
    struct device *device;
    struct transport *nccl; /* or NULL */

    struct error failure; /* the first; its status is MTEN_OK until then */
    bool peers_know;      /* of the failure */
    enum farewell farewell;
    bool idle; /* in comm_await_broadcast */

    struct notice incoming, departure, announcement;
    struct mailbox notices, accounts;
    struct account account; /* the one coming in */
    struct letter *letters; /* accounts going out that may not have been read */
    bool notices_unsent;    /* MPI may still read one */
    int departures;         /* heard of; then, of the one that had taken the fewest stamps: */
    int departed_rank;
    int64_t departed_stamps;

    struct cache kept; /* see comm_keep_for_good */
    struct comm *next; /* in one of the process's lists */
};

extern const struct transport_ops mpi_transport_ops;

static inline bool comm_is_neighbour(const struct comm *comm, int rank) {
    return comm->machines[rank] == comm->machines[comm->rank];
}

/* agree.c: comm_all_gather, while the comm is being made. */
mten_status comm_gather_at_start(struct comm *comm, const void *mine, void *all, int64_t bytes,
                                 struct error *error);

/* comm.c: ends the call sequence together with the peers. Returns whether MPI is done with the comm. */
bool comm_take_leave(struct comm *comm);

/* agree.c: comm_all_gather, with a given stamp and a name for errors. */
mten_status comm_all_gather_as(struct comm *comm, const char *name, struct stamp stamp, const void *mine,
                               void *all, int64_t bytes, struct error *error);

/* process.c */

/* With `may_start`, which is for a comm of the whole job, starts MPI if nobody has, and checks that the job
 * is the one that was launched. */
mten_status process_need_mpi(bool may_start, struct error *error);
bool process_mpi_ended(void);
/* A comm is listed from its creation, for the process's exit. One that MPI may still touch stays so. */
void process_list(struct comm *comm);
void process_unlist(struct comm *comm, bool keep);
/* For a failure that no listed comm has recorded. */
void process_note_failure(void);

/* failure.c */

/* Records a failure unless there was an earlier one, and returns its status. */
mten_status comm_fail(struct comm *comm, const struct error *error);
/* The recorded failure, if any. */
mten_status comm_health(const struct comm *comm, struct error *error);
/* The same, after reading the peers' notices. */
mten_status comm_listen(struct comm *comm, struct error *error);
/* Turns an MPI result into a status, and records a failure. */
mten_status comm_check_mpi(struct comm *comm, int result, const char *call, struct error *error);
/* Tells the peers of the recorded failure, unless they know. Allocates nothing. */
void comm_tell_failure(struct comm *comm);

/* Gives way between two polls, the more the longer they have lasted. Returns those seconds. */
double patience_pause(struct patience *patience);

/* patience_pause, for a wait on `peer`, or with -1 on nobody in particular. For a time-out it returns
 * MTEN_ERROR_TIMEOUT and the message "timed out after ...", which the caller completes and records. */
mten_status comm_pause(struct comm *comm, struct patience *patience, int peer, struct error *error);

/* Goes on with receiving a message of at most `bytes` into `room`. */
mten_status mailbox_poll(struct comm *comm, struct mailbox *mailbox, void *room, int bytes, bool *arrived,
                         struct error *error);

/* rings.c */

/* Collective. Sets `comm->rings`, unless some rank of this machine cannot share memory. */
mten_status rings_create(struct comm *comm, struct error *error);
/* Local. Takes NULL. */
void rings_destroy(struct rings *rings);

/* timeout.c */

/* Completes and records the time-out of comm_pause. */
mten_status comm_fail_late(struct comm *comm, const char *name, const struct late *late, struct error *error);

/* dispute.c */

/* Sends the peer an account, in case it will never come. Returns false if that has to be tried again. */
bool dispute_inquire(struct comm *comm, int peer);
/* Reads accounts, and records a failure if one shows that the ranks disagree. */
mten_status dispute_listen(struct comm *comm, struct error *error);
/* For data with a foreign stamp. Waits for the peer's side of the story, and always fails. */
mten_status dispute_open(struct comm *comm, const char *name, int peer, struct error *error);
/* Lists the ranks that are not found waiting in the library within that time. */
void dispute_call_roll(struct comm *comm, double seconds, struct late *late);

/* cuda/, or no_nccl.c */

/* Local: whether NCCL can be opened and `nccl_comm`, unless NULL, suits this rank and device. */
mten_status nccl_transport_probe(const struct comm *comm, void *nccl_comm, struct error *error);
/* Collective, once every rank's probe has passed. */
mten_status nccl_transport_create(struct comm *comm, void *nccl_comm, struct transport **transport,
                                  struct error *error);
void nccl_transport_report(struct text *text);

#endif
