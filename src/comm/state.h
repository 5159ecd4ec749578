/* The inside of a comm, shared by the files of this folder. */
#ifndef COMM_STATE_H
#define COMM_STATE_H

#include "base/cache.h"
#include "comm/transport.h"

#include <mpi.h>

enum { TAG_NOTICE, TAG_FAREWELL, TAG_FIRST_FREE };

/* What a rank tells all others unasked: that it has failed, or with MTEN_OK, that it is leaving. */
struct notice {
    uint64_t tags_taken;
    struct error cause;
};

enum farewell { FAREWELL_NONE, FAREWELL_SILENT, FAREWELL_TOLD };

struct comm {
    MPI_Comm mpi;
    const struct settings *settings;
    struct settings first_settings; /* for the process's exit, when `settings` may be gone */
    int rank, local_rank, local_size;
    struct world world;
    int *machines;
    int fan_out; /* a small agreement passes between at most this many ranks in one stage */
    uint64_t tags_taken, tag_count;

    struct transport host;
    struct device *device;
    struct transport *nccl; /* or NULL */

    struct error failure; /* the first; its status is MTEN_OK until then */
    bool peers_know;      /* of the failure */
    enum farewell farewell;

    struct notice incoming, departure, announcement;
    MPI_Request incoming_request, *notice_requests; /* [world.size], so that announcing needs no memory */
    int incoming_rank;
    bool notices_unsent; /* MPI may still read one */
    int departures;      /* heard of; then, of the one that had taken the fewest tags: */
    int departed_rank;
    uint64_t departed_tags;

    struct cache kept; /* see comm_keep_for_good */
    struct comm *next; /* in one of the process's lists */
};

extern const struct transport_ops mpi_transport_ops;

/* comm.c: ends the call sequence together with the peers. Returns whether MPI is done with the comm. */
bool comm_take_leave(struct comm *comm);

/* agree.c: comm_all_gather, with a given tag and a name for errors. */
mten_status comm_all_gather_as(struct comm *comm, const char *name, int tag, const void *mine, void *all,
                               int64_t bytes, struct error *error);

/* process.c */

/* Starts MPI if nobody has and `may_start` is set. */
mten_status process_need_mpi(bool may_start, struct error *error);
bool process_mpi_ended(void);
/* A comm is listed from its creation, for the process's exit. One that MPI may still touch stays so. */
void process_list(struct comm *comm);
void process_unlist(struct comm *comm, bool keep);

/* failure.c */

/* Records a failure unless there was an earlier one, and returns its status. */
mten_status comm_fail(struct comm *comm, const struct error *error);
/* The recorded failure, if any. */
mten_status comm_health(const struct comm *comm, struct error *error);
/* The same, after reading the peers' notices. */
mten_status comm_listen(struct comm *comm, struct error *error);
/* Turns an MPI result into a status, and records a failure. */
mten_status comm_check_mpi(struct comm *comm, int result, const char *call, struct error *error);
/* Tells the peers of the recorded failure, unless they know. */
void comm_tell_failure(struct comm *comm);

/* How long a polling loop has gone on. Start from zero. */
struct patience {
    int polls;
    double since;
};

/* Gives way between two polls, the more the longer they have lasted. Returns those seconds. */
double patience_pause(struct patience *patience);

/* patience_pause, for a wait on peers. For a time-out it returns MTEN_ERROR_TIMEOUT and the message "timed
 * out after ...", which the caller completes and records. */
mten_status comm_pause(struct comm *comm, struct patience *patience, struct error *error);

/* cuda/, or no_nccl.c */

/* Local: whether NCCL can be opened and `nccl_comm`, unless NULL, suits this rank and device. */
mten_status nccl_transport_probe(const struct comm *comm, void *nccl_comm, struct error *error);
/* Collective, once every rank's probe has passed. */
mten_status nccl_transport_create(struct comm *comm, void *nccl_comm, struct transport **transport,
                                  struct error *error);
void nccl_transport_report(struct text *text);

#endif
