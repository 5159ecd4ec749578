/* Reads the command line of sharded_matmul. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char options_help[] =
    "Usage: [mpirun -np RANKS] sharded_matmul [A.npy B.npy] [OPTION]...\n"
    "\n"
    "Multiplies two matrices across the ranks, shows the layouts and the traffic, checks the\n"
    "product and times it. With no files the matrices are random.\n"
    "\n"
    "  --preset NAME      row, column, contraction, 2d or all; by default all, unless a layout is given\n"
    "  --mesh MESH        4, 2x2 or dp=2,tp=2; by default all ranks, in a line or a square\n"
    "  --place-a LAYOUT   a placement for each axis of the mesh: S(0) cuts the rows, S(1) cuts the\n"
    "  --place-b LAYOUT   columns, and R copies, as in 'S(0),R'. A layout overrides the preset's. With\n"
    "  --place-c LAYOUT   no preset, A and B default to copies, and C to whatever is cheapest.\n"
    "  --size N|MxKxN     of random matrices; by default 1024\n"
    "  --dtype DTYPE      f64, f32, bf16 or f16; by default that of the files, or f32\n"
    "  --device cpu|cuda  by default CUDA if every rank has it\n"
    "  --repeat COUNT     the products to time; by default 3\n"
    "  --out C.npy        write the product\n"
    "  --help             show this text\n";

enum flag { PRESET = 1, MESH, PLACE_A, PLACE_B, PLACE_C, SIZE, DTYPE, DEVICE, REPEAT, OUT, HELP = 'h' };

static const struct option flags[] = {
    {"preset", required_argument, NULL, PRESET},
    {"mesh", required_argument, NULL, MESH},
    {"place-a", required_argument, NULL, PLACE_A},
    {"place-b", required_argument, NULL, PLACE_B},
    {"place-c", required_argument, NULL, PLACE_C},
    {"size", required_argument, NULL, SIZE},
    {"dtype", required_argument, NULL, DTYPE},
    {"device", required_argument, NULL, DEVICE},
    {"repeat", required_argument, NULL, REPEAT},
    {"out", required_argument, NULL, OUT},
    {"help", no_argument, NULL, HELP},
    {0},
};

/* Gives false. */
static bool complain(struct options *options, const char *what, const char *word) {
    snprintf(options->complaint, sizeof options->complaint, "%s '%s'; try --help", what, word);
    return false;
}

/* Reads up to `most` numbers with an x between them, and gives how many, or 0 for any other text. */
static int parse_numbers(const char *text, int most, int64_t *numbers) {
    for (int count = 0; count < most && isdigit((unsigned char)*text); count++) {
        char *end;
        errno = 0;
        numbers[count] = strtoll(text, &end, 10);
        if (errno != 0 || (*end != '\0' && *end != 'x')) return 0;
        if (*end == '\0') return count + 1;
        text = end + 1;
    }
    return 0;
}

static bool parse_size(const char *text, struct options *options) {
    int64_t lengths[3];
    int count = parse_numbers(text, 3, lengths);
    if (count != 1 && count != 3) return complain(options, "--size is N or MxKxN, not", text);
    options->m = lengths[0];
    options->k = lengths[count == 3 ? 1 : 0];
    options->n = lengths[count == 3 ? 2 : 0];
    return true;
}

static bool parse_repeat(const char *text, struct options *options) {
    int64_t count;
    if (parse_numbers(text, 1, &count) != 1 || count < 1 || count > INT_MAX)
        return complain(options, "--repeat is a count of 1 or more, not", text);
    options->repeat = (int)count;
    return true;
}

static bool parse_preset(const char *text, struct options *options) {
    static const char *const names[] = {[PRESET_ROW] = "row",
                                        [PRESET_COLUMN] = "column",
                                        [PRESET_CONTRACTION] = "contraction",
                                        [PRESET_2D] = "2d"};
    options->first_preset = PRESET_ROW;
    options->last_preset = PRESET_2D;
    for (enum preset preset = PRESET_ROW; preset <= PRESET_2D; preset++) {
        if (strcmp(text, names[preset]) != 0) continue;
        options->first_preset = options->last_preset = preset;
        return true;
    }
    return strcmp(text, "all") == 0 ||
           complain(options, "--preset is row, column, contraction, 2d or all, not", text);
}

static bool parse_dtype(const char *text, struct options *options) {
    mten_dtype dtype = options->dtype = mten_dtype_parse(text);
    return dtype == MTEN_F64 || dtype == MTEN_F32 || dtype == MTEN_BF16 || dtype == MTEN_F16 ||
           complain(options, "--dtype is f64, f32, bf16 or f16, not", text);
}

static bool parse_device(const char *text, struct options *options) {
    if (strcmp(text, "cpu") != 0 && strcmp(text, "cuda") != 0)
        return complain(options, "--device is cpu or cuda, not", text);
    options->device = strcmp(text, "cpu") == 0 ? MTEN_DEVICE_CPU : MTEN_DEVICE_CUDA;
    return true;
}

/* `flag` and `value` are from getopt_long, and `word` is the last that it read. */
static bool parse_flag(int flag, const char *value, const char *word, struct options *options) {
    switch (flag) {
    case PRESET: return parse_preset(value, options);
    case SIZE: return parse_size(value, options);
    case DTYPE: return parse_dtype(value, options);
    case DEVICE: return parse_device(value, options);
    case REPEAT: return parse_repeat(value, options);
    case MESH: options->mesh = value; return true;
    case PLACE_A: options->place_a = value; return true;
    case PLACE_B: options->place_b = value; return true;
    case PLACE_C: options->place_c = value; return true;
    case OUT: options->out = value; return true;
    case HELP: options->help = true; return true;
    case ':': return complain(options, "a value must follow", word);
    default: return complain(options, "unknown flag", optopt > OUT ? (char[]){'-', (char)optopt, 0} : word);
    }
}

bool options_parse(int argc, char **argv, struct options *options) {
    *options = (struct options){.m = 1024,
                                .k = 1024,
                                .n = 1024,
                                .first_preset = PRESET_NONE,
                                .last_preset = PRESET_NONE,
                                .repeat = 3};
    bool sized = false;
    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (!parse_flag(flag, optarg, argv[optind - 1], options)) return false;
        sized |= flag == SIZE;
    }
    int files = argc - optind;
    if (files == 1) return complain(options, "a second file must follow", argv[optind]);
    if (files > 2) return complain(options, "unexpected argument", argv[optind + 2]);
    if (files == 2 && sized) return complain(options, "files have their own size, so leave out", "--size");
    options->file_a = files ? argv[optind] : NULL;
    options->file_b = files ? argv[optind + 1] : NULL;
    bool placed = options->place_a || options->place_b || options->place_c;
    return placed || options->first_preset != PRESET_NONE || parse_preset("all", options);
}
