/* A timeline of all ranks' kernels, collectives and copies, in Chrome's trace format. Both calls are
 * collective, wait for the work submitted so far, and give all ranks the same status. */
#ifndef MESHTEN_TRACE_H
#define MESHTEN_TRACE_H

#include <meshten/context.h>

/* Only rank 0's `path` is read. Until the end, each rank keeps its events in a temporary file, and the ranks
 * neither wait for a GPU nor talk on the timeline's account. MTEN_TRACE makes this call when the context is
 * created. */
MTEN_API mten_status mten_trace_begin(mten_context *context, const char *path);

/* Rank 0 collects the events and writes the file; so does the context's end. The end of a poisoned context
 * writes rank 0's events alone. */
MTEN_API mten_status mten_trace_end(mten_context *context);

#endif
