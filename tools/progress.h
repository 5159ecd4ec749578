/* One line on stderr that says how far long work has come. It shows only on a terminal, after a moment. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *verb;
    double total_bytes, done_bytes;
    double due; /* when the line is next written */
    bool on_terminal, shown;
};

struct progress progress_begin(const char *verb, double total_bytes);
void progress_add(struct progress *progress, int64_t bytes);

/* Takes the line away, before other output or at the end. */
void progress_clear(struct progress *progress);

#endif
