/* Making and removing the working folder. */
#include "robust/scratch.h"
#include "support/folder.h"

#include <mpi.h>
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

bool scratch_leave(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return chdir("/") == 0 && (rank != 0 || folder_remove(folder));
}
