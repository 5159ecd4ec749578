/* Opens one of NVIDIA's libraries at run time and fills a table of its functions.
 *
 *     #define NCCL_FUNCTIONS(X, table) X(table, ncclSend) X(table, ncclRecv)
 *     struct nccl { NCCL_FUNCTIONS(LIBRARY_FIELD, struct nccl) };
 *     static const struct library_symbol symbols[] = {NCCL_FUNCTIONS(LIBRARY_SYMBOL, struct nccl)};
 *
 * A header may rename a call with a macro (cuMemAlloc is cuMemAlloc_v2). Fields and symbols take the new
 * name. */
#ifndef DEVICE_CUDA_LIBRARY_H
#define DEVICE_CUDA_LIBRARY_H

#include "base/error.h"

#include <stddef.h>

/* The text that a macro stands for: "libnccl.so." LIBRARY_TEXT(NCCL_MAJOR). */
#define LIBRARY_TEXT(macro) LIBRARY_QUOTE(macro)
#define LIBRARY_QUOTE(text) #text

#define LIBRARY_FIELD(table, function) __typeof__(function) *(function);
#define LIBRARY_SYMBOL(table, function) {LIBRARY_TEXT(function), offsetof(table, function)},

struct library_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
};

struct library {
    const char *soname;
    const char *install; /* ends the sentence "install ..." */
    const struct library_symbol *symbols;
    int symbol_count;
};

/* Looks where the dynamic loader does, then in the toolkit that meshten was built with. A missing library or
 * symbol is MTEN_ERROR_UNAVAILABLE. There is no call to close: these libraries start threads and set exit
 * handlers, so they stay loaded. */
mten_status library_open(const struct library *library, void *table, struct error *error);

#endif
