/* For C++ programs that own MPI. Not included by meshten.hpp. */
#ifndef MESHTEN_MPI_HPP
#define MESHTEN_MPI_HPP

#include <meshten/meshten.hpp>
#include <meshten/mpi.h>

namespace meshten {

/* Collective over `comm`, which is duplicated. The Context must end before MPI_Finalize. */
inline Context create_context(MPI_Comm comm, const mten_context_options &options = ContextOptions()) {
    return Context::adopt(mten_context_create_mpi(comm, &options));
}

} // namespace meshten

#endif
