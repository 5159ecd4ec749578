/* The lines that a running program prints. Only rank 0 writes, and it flushes each line. */
#ifndef PROGRAM_OUTPUT_H
#define PROGRAM_OUTPUT_H

#include "tensor/context.h"

struct output {
    mten_context *context;
    const char *program; /* the file's name, as the user gave it */
    FILE *file;          /* or NULL */
};

/* Collective. With `locals`, also what each position of the tensor's mesh holds. */
mten_status output_tensor(const struct output *output, const char *name, mten_tensor *tensor, bool locals);

/* Local. The context's last failure; line 0 stands for the file as a whole. */
void output_failure(const struct output *output, int64_t line);

#endif
