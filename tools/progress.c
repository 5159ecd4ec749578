/* Shows the progress of long work on a terminal. */
#include "progress.h"

#include "base/util.h"

#include <stdio.h>
#include <unistd.h>

#define PAUSE_SECONDS 0.1
#define MIB 1048576.0

struct progress progress_begin(const char *verb, double total_bytes) {
    return (struct progress){.verb = verb,
                             .total_bytes = total_bytes,
                             .due = seconds_now() + PAUSE_SECONDS,
                             .on_terminal = isatty(STDERR_FILENO)};
}

void progress_add(struct progress *progress, int64_t bytes) {
    progress->done_bytes += (double)bytes;
    if (!progress->on_terminal || seconds_now() < progress->due) return;
    fprintf(stderr, "\r%s: %.0f of %.0f MiB (%d%%)\033[K", progress->verb, progress->done_bytes / MIB,
            progress->total_bytes / MIB, (int)(100 * progress->done_bytes / progress->total_bytes));
    progress->due = seconds_now() + PAUSE_SECONDS;
    progress->shown = true;
}

void progress_clear(struct progress *progress) {
    if (progress->shown) fputs("\r\033[K", stderr);
    progress->shown = false;
}
