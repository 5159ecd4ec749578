/* Checks what a program that opens the libraries by name finds under with-cuda-double. Its arguments are
 * those names. A library that CUDA_DOUBLE_MISSING lists must not open; every other must be the stand-in. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *missing = getenv("CUDA_DOUBLE_MISSING");
    int wrong = 0;
    for (int i = 1; i < argc; i++) {
        char name[32] = "";
        sscanf(argv[i], "lib%31[^.]", name);
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        int hidden = missing && strcasestr(missing, name);
        if (hidden ? !library : library && dlsym(library, "cuda_double_active")) continue;
        fprintf(stderr, "%s is %s\n", argv[i],
                library ? "there, and should be hidden or the stand-in" : "missing");
        wrong = 1;
    }
    return wrong;
}
