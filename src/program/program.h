/* Runs whole programs. Both calls are collective, and give all ranks the same status. */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include <meshten/context.h>

#include <stdio.h>

/* Runs the lines with fresh names until one fails that no `resume` follows. Rank 0 writes what they print,
 * and the failure, to `file` under the program's name. */
mten_status program_run_text(mten_context *context, const char *name, const char *text, size_t bytes,
                             FILE *file);

/* Each rank reads the file itself, and nothing runs unless all have read the same bytes. A single controller
 * reads it alone. */
mten_status program_run_file(mten_context *context, const char *path, FILE *file);

#endif
