/* Lets a test write JSON with single quotes. */
#ifndef PROGRAM_QUOTES_H
#define PROGRAM_QUOTES_H

#include "support/test.h"

/* A copy, for the caller to free, in which each ' has become ". */
static inline char *double_quoted(const char *text) {
    char *copy = strdup(text);
    require(copy);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

#endif
