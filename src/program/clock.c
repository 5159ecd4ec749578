/* Puts a rank's times on rank 0's clock. */
#include "program/clock.h"

#include "base/util.h"

#include <math.h>

enum { ROUND_TRIPS = 16 };

/* On rank 0, what to add to the peer's time: its answer is taken to come from the middle of the quickest
 * round trip. */
static mten_status measure_offset(struct comm *comm, int peer, double *offset, struct error *error) {
    double quickest = INFINITY;
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        double asked = seconds_now(), answer = 0;
        TRY(comm_pass(comm, &answer, sizeof answer, 0, peer, error));
        answer = seconds_now();
        TRY(comm_pass(comm, &answer, sizeof answer, peer, 0, error));
        double lasted = seconds_now() - asked;
        if (lasted >= quickest) continue;
        quickest = lasted;
        *offset = asked + lasted / 2 - answer;
    }
    return MTEN_OK;
}

mten_status clock_read(struct comm *comm, struct clock_reading *reading, struct error *error) {
    const struct world *world = comm_world(comm);
    double mine = 0;
    for (int peer = 1; peer < world->size; peer++) {
        if (world->machine[peer] != peer) continue; /* a machine is known by its lowest rank */
        double offset = 0;
        TRY(measure_offset(comm, peer, &offset, error));
        TRY(comm_broadcast(comm, &offset, sizeof offset, 0, error));
        if (world->machine[comm_rank(comm)] == peer) mine = offset;
    }
    reading->here = seconds_now();
    reading->there = reading->here + mine;
    return MTEN_OK;
}

double clock_convert(struct clock_reading first, struct clock_reading last, double here) {
    double rate = last.here > first.here ? (last.there - first.there) / (last.here - first.here) : 1;
    return first.there + (here - first.here) * rate;
}
