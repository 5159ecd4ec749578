/* For programs that own MPI. Not included by meshten.h. */
#ifndef MESHTEN_MPI_H
#define MESHTEN_MPI_H

#include <meshten/context.h>

#include <mpi.h>

/* Like mten_context_create, but collective over `comm`, whose ranks become the context's. The communicator is
 * duplicated. Destroy the context before MPI_Finalize. */
MTEN_API mten_context *mten_context_create_mpi(MPI_Comm comm, const mten_context_options *options);

#endif
