/* Puts a rank's times on rank 0's clock. */
#ifndef PROGRAM_CLOCK_H
#define PROGRAM_CLOCK_H

#include "comm/comm.h"

/* One moment, as seconds_now gave it on this rank and on rank 0. */
struct clock_reading {
    double here, there;
};

/* Collective. The ranks of one machine share its clock; each other machine is asked the time by rank 0. */
mten_status clock_read(struct comm *comm, struct clock_reading *reading, struct error *error);

/* Between two readings the clocks are taken to drift evenly. */
double clock_convert(struct clock_reading first, struct clock_reading last, double here);

#endif
