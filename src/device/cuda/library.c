/* Opens one of NVIDIA's libraries at run time and fills a table of its functions. */
#include "device/cuda/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE };

static mten_status load(const struct library *library, void **handle, struct error *error) {
    *handle = dlopen(library->soname, OPEN_FLAGS);
    if (*handle) return MTEN_OK;
    const char *reason = dlerror();
    error_set(error, MTEN_ERROR_UNAVAILABLE, "cannot load %s (%s): install %s", library->soname, reason,
              library->install);

    /* The loader names a file that it found by its path. A broken library that the user put on the search
     * path is reported, not replaced by another. */
    if (strncmp(reason, library->soname, strlen(library->soname)) != 0) return MTEN_ERROR_UNAVAILABLE;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", MESHTEN_CUDA_LIBRARY_DIR, library->soname);
    *handle = dlopen(path, OPEN_FLAGS);
    return *handle ? MTEN_OK : MTEN_ERROR_UNAVAILABLE;
}

static mten_status fill(const struct library *library, void *handle, char *table, struct error *error) {
    for (int i = 0; i < library->symbol_count; i++) {
        const struct library_symbol *symbol = &library->symbols[i];
        void *function = dlsym(handle, symbol->name);
        if (!function)
            return FAIL(error, MTEN_ERROR_UNAVAILABLE, "%s is too old, as it has no %s: install %s",
                        library->soname, symbol->name, library->install);
        memcpy(table + symbol->offset, &function, sizeof function);
    }
    return MTEN_OK;
}

mten_status library_open(const struct library *library, void *table, struct error *error) {
    void *handle;
    TRY(load(library, &handle, error));
    mten_status status = fill(library, handle, table, error);
    dlclose(handle);
    return status;
}
