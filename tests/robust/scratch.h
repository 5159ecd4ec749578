/* A temporary working folder that all ranks share. Both calls are collective, and need MPI started. */
#ifndef ROBUST_SCRATCH_H
#define ROBUST_SCRATCH_H

#include <stdbool.h>

bool scratch_enter(void);
bool scratch_leave(void);

#endif
