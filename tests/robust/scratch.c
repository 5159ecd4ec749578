/* Making and removing the working folder. */
#include "robust/scratch.h"

#include <ftw.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/meshten-robust-XXXXXX";
static int rank;

bool scratch_enter(void) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0 && !mkdtemp(folder)) return false;
    MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);
    return chdir(folder) == 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

bool scratch_leave(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return chdir("/") == 0 && (rank != 0 || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}
