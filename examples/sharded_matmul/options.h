/* The command line of sharded_matmul. */
#ifndef OPTIONS_H
#define OPTIONS_H

#include <meshten/dtype.h>

enum preset { PRESET_ROW, PRESET_COLUMN, PRESET_CONTRACTION, PRESET_2D, PRESET_NONE };

/* Text that was not given is NULL. */
struct options {
    const char *file_a, *file_b, *out;
    int64_t m, k, n;  /* of random matrices */
    mten_dtype dtype; /* 0 if not given */
    mten_device device;
    const char *mesh, *place_a, *place_b, *place_c;
    enum preset first_preset, last_preset;
    int repeat;
    bool help;
    char complaint[256]; /* why options_parse gave false */
};

extern const char options_help[];

bool options_parse(int argc, char **argv, struct options *options);

#endif
