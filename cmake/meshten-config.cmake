# Defines meshten::meshten. The library keeps its dependencies to itself, so there is nothing else to find. A program
# that includes <meshten/mpi.h> also links MPI, as it would without meshten.

# The targets find the prefix by going up from their file, which goes wrong through a link such as /lib -> usr/lib.
get_filename_component(_meshten_folder "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
include("${_meshten_folder}/meshten-targets.cmake")
unset(_meshten_folder)
