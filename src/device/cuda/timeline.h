/* Tickets for the work of one CUDA stream, backed by a fixed ring of events. */
#ifndef DEVICE_CUDA_TIMELINE_H
#define DEVICE_CUDA_TIMELINE_H

#include "device/cuda/driver.h"

#include <stdint.h>

enum { TIMELINE_EVENTS = 64 };

/* An event that follows all the work up to a ticket. */
struct milestone {
    CUevent event;
    uint64_t ticket;
};

/* A ticket with no milestone of its own, because none was recorded for it or the ring has gone round, is
 * covered by the next one. So a wait may cover more than was asked, never less. */
struct timeline {
    const struct driver *driver;
    CUstream stream;
    uint64_t issued, recorded, passed; /* the last ticket of each kind */
    uint64_t oldest, next;             /* the ring holds the milestones between these counts */
    struct milestone ring[TIMELINE_EVENTS];
};

/* Start from zeros. Call timeline_close after a failure too. */
mten_status timeline_open(struct timeline *timeline, const struct driver *driver, CUstream stream,
                          struct error *error);
void timeline_close(struct timeline *timeline);

/* Gives the tickets issued so far a milestone, if they lack one. */
CUresult timeline_record(struct timeline *timeline);

/* The first milestone that covers a ticket which is issued and has not passed. */
CUresult timeline_find(struct timeline *timeline, uint64_t ticket, const struct milestone **milestone);

/* CUDA_SUCCESS if the ticket has passed, else CUDA_ERROR_NOT_READY or a failure. */
CUresult timeline_query(struct timeline *timeline, uint64_t ticket);

#endif
