/* Multiplies two matrices that are spread over the ranks of an MPI job: C[m,n] = A[m,k] B[k,n].
 *
 *     mpirun -np 4 sharded_matmul --preset 2d --size 2048
 *     mpirun -np 4 sharded_matmul A.npy B.npy --mesh 2x2 --place-a 'S(0),R' --place-b 'R,S(1)' --out C.npy
 *
 * Every rank runs this same code and makes the same calls. The call that multiplies is the same for any
 * layout: a layout decides only what each rank holds, and what must pass between ranks.
 *
 * A call that fails gives NULL or a status on every rank. A NULL passes through later calls, so one check
 * does for a whole chain. */
#include "check.h"
#include "options.h"

#include <meshten/meshten.h>

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

enum { EXIT_USAGE = 2 };

/* Where the three matrices live. With no placements for C, the library picks the cheapest. */
struct sharding {
    mten_mesh *mesh;
    mten_placements a, b, c;
};

/* What each preset does with A, B and C along the axes of the mesh: the dim that an axis cuts. */
enum { WHOLE = -1, ROWS = 0, COLUMNS = 1, BOTH = 2 /* axis 0 cuts the rows, and axis 1 the columns */ };

static const struct {
    const char *title;
    int a, b, c;
} presets[] = {
    [PRESET_ROW] = {"Row-sharded: each rank multiplies its rows of A by all of B", ROWS, WHOLE, ROWS},
    [PRESET_COLUMN] = {"Column-sharded: each rank multiplies all of A by its columns of B", WHOLE, COLUMNS,
                       COLUMNS},
    [PRESET_CONTRACTION] = {"Contraction-sharded: each rank makes a term of C, and the terms are added",
                            COLUMNS, ROWS, ROWS},
    [PRESET_2D] = {"2-D-sharded: each rank holds one block of each matrix", BOTH, BOTH, BOTH},
};

/* printf, on rank 0 alone. */
__attribute__((format(printf, 2, 3))) static void say(const mten_context *context, const char *format, ...) {
    if (mten_context_rank(context) != 0) return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

/* Gives false. Most failures reach all ranks alike, so one rank reports them; the rest, such as a lack of
 * memory, may be known in full only to the rank that they struck. */
static bool fail(const mten_context *context, const char *message) {
    if (mten_context_rank(context) <= 0 || mten_last_status(context) >= MTEN_ERROR_MEMORY)
        fprintf(stderr, "sharded_matmul: %s\n", message);
    return false;
}

static bool fail_in_library(const mten_context *context) {
    return fail(context, mten_last_error(context));
}

/* All ranks in a line, or in the squarest grid. */
static mten_mesh *default_mesh(mten_context *context, bool grid) {
    int ranks = mten_context_size(context);
    if (!grid) return mten_mesh_create(context, MTEN_SHAPE(ranks), NULL);
    int rows = (int)sqrt(ranks);
    while (ranks % rows != 0)
        rows--;
    return mten_mesh_create(context, MTEN_SHAPE(rows, ranks / rows), NULL);
}

static mten_placements along_every_axis(const mten_mesh *mesh, int cut) {
    mten_placements placements = {.count = mten_mesh_shape(mesh).ndim};
    for (int axis = 0; axis < placements.count; axis++)
        placements.axis[axis] = cut == WHOLE ? mten_replicate() : mten_shard(cut == BOTH ? axis % 2 : cut);
    return placements;
}

static bool parse_if_given(mten_context *context, const char *text, mten_placements *placements) {
    return !text || mten_placements_parse(context, text, placements) == MTEN_OK;
}

static bool choose_sharding(mten_context *context, const struct options *options, enum preset preset,
                            struct sharding *sharding) {
    mten_placements a = {0}, b = {0}, c = {0};
    if (!parse_if_given(context, options->place_a, &a) || !parse_if_given(context, options->place_b, &b) ||
        !parse_if_given(context, options->place_c, &c))
        return false;
    bool grid = preset == PRESET_2D || a.count == 2 || b.count == 2 || c.count == 2;
    mten_mesh *mesh = options->mesh ? mten_mesh_parse(context, options->mesh) : default_mesh(context, grid);
    if (!mesh) return false;
    bool has_preset = preset != PRESET_NONE;
    if (!options->place_a) a = along_every_axis(mesh, has_preset ? presets[preset].a : WHOLE);
    if (!options->place_b) b = along_every_axis(mesh, has_preset ? presets[preset].b : WHOLE);
    if (!options->place_c && has_preset) c = along_every_axis(mesh, presets[preset].c);
    *sharding = (struct sharding){mesh, a, b, c};
    return true;
}

/* Each rank reads or draws only its own box. A seed gives the same matrix in any layout. */
static mten_tensor *make_matrix(mten_mesh *mesh, mten_placements placements, const char *path,
                                mten_dtype dtype, mten_shape shape, uint64_t seed) {
    if (!path) return mten_randn(mesh, dtype ? dtype : MTEN_F32, shape, placements, seed);
    mten_tensor *loaded = mten_npy_load(path, mesh, placements);
    return dtype ? mten_cast(loaded, dtype) : loaded;
}

static mten_tensor *multiply(mten_tensor *a, mten_tensor *b, mten_placements placements) {
    return placements.count > 0 ? mten_matmul_as(a, b, placements) : mten_matmul(a, b);
}

static void show_layout(const mten_context *context, const char *name, const mten_tensor *matrix) {
    say(context, "\n%s: ", name);
    if (mten_context_rank(context) == 0) mten_tensor_draw(matrix, stdout);
}

static void show_traffic(mten_context *context) {
    bool any = mten_traffic_of(context, NULL, NULL).collectives > 0;
    say(context, "\nTraffic of rank 0:%s\n", any ? "" : " none");
    if (any && mten_context_rank(context) == 0) mten_traffic_print(context, stdout);
}

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Calls return before a GPU has finished, and ranks finish at different times, so each product is timed from
 * one mten_sync to the next. */
static bool show_speed(mten_context *context, mten_tensor *a, mten_tensor *b, mten_placements placements,
                       int repeat) {
    double best = INFINITY;
    if (mten_sync(context) != MTEN_OK) return fail_in_library(context);
    for (int run = 0; run < repeat; run++) {
        double start = seconds();
        mten_tensor *c = multiply(a, b, placements);
        if (!c || mten_sync(context) != MTEN_OK) return fail_in_library(context);
        best = fmin(best, seconds() - start);
        mten_tensor_release(c); /* early, so that the next product can use its memory */
    }
    mten_shape m_k = mten_tensor_shape(a), k_n = mten_tensor_shape(b);
    double flops = 2.0 * (double)m_k.length[0] * (double)m_k.length[1] * (double)k_n.length[1];
    say(context, "Speed: %.1f GFLOP/s (%.3f ms, the best of %d)\n", flops / best * 1e-9, best * 1e3, repeat);
    return true;
}

static bool show_check(mten_context *context, mten_tensor *a, mten_tensor *b, mten_tensor *c) {
    struct verdict verdict;
    const char *failure = check_product(context, a, b, c, &verdict);
    if (failure) return fail(context, failure);
    say(context, "Check: %s (relative error %.1e, limit %.0e)\n", verdict.passed ? "passed" : "FAILED",
        verdict.error, verdict.limit);
    if (verdict.unjudged_rows > 0)
        say(context, "       NaN or infinity in A or B hides %lld rows from it\n",
            (long long)verdict.unjudged_rows);
    return verdict.passed || fail(context, "the product is wrong");
}

static bool run_product(mten_context *context, const struct options *options, enum preset preset) {
    struct sharding sharding;
    if (!choose_sharding(context, options, preset, &sharding)) return fail_in_library(context);

    mten_tensor *a = make_matrix(sharding.mesh, sharding.a, options->file_a, options->dtype,
                                 MTEN_SHAPE(options->m, options->k), 1);
    if (!a) return fail_in_library(context);
    mten_tensor *b = make_matrix(sharding.mesh, sharding.b, options->file_b, options->dtype,
                                 MTEN_SHAPE(options->k, options->n), 2);
    if (!b) return fail_in_library(context);
    if (mten_tensor_shape(a).ndim != 2 || mten_tensor_shape(b).ndim != 2)
        return fail(context, "each file must hold a matrix: an array of two dims");

    mten_counters_reset(context);
    mten_tensor *c = multiply(a, b, sharding.c);
    if (!c) return fail_in_library(context);

    say(context, "\n=== %s\n", preset == PRESET_NONE ? "Sharded as the flags say" : presets[preset].title);
    show_layout(context, "A", a);
    show_layout(context, "B", b);
    show_layout(context, "C", c);
    show_traffic(context);
    if (!show_check(context, a, b, c) || !show_speed(context, a, b, sharding.c, options->repeat))
        return false;

    /* Every preset gives the same product, so the last one writes it. */
    if (!options->out || preset != options->last_preset) return true;
    if (mten_npy_save(c, options->out) != MTEN_OK) return fail_in_library(context);
    say(context, "Wrote %s\n", options->out);
    return true;
}

static bool run_products(mten_context *context, const struct options *options) {
    say(context, "meshten %s, device %s, ranks: %d\n", mten_version(),
        mten_context_device(context) == MTEN_DEVICE_CUDA ? "cuda" : "cpu", mten_context_size(context));
    bool succeeded = true;
    for (enum preset preset = options->first_preset; succeeded && preset <= options->last_preset; preset++) {
        mten_scope scope = mten_scope_begin(context); /* owns every tensor that is made inside it */
        succeeded = run_product(context, options, preset);
        mten_scope_end(scope);
    }
    return succeeded;
}

int main(int argc, char **argv) {
    struct options options;
    bool understood = options_parse(argc, argv, &options);

    /* Starts MPI, and picks this rank's GPU if there is one. Without mpirun the job is one rank. */
    mten_context *context = mten_context_create(
        &(mten_context_options){.size = sizeof(mten_context_options), .device = options.device});

    int status = EXIT_SUCCESS;
    if (!understood) {
        fail(context, options.complaint);
        status = EXIT_USAGE;
    } else if (options.help) {
        if (mten_context_rank(context) <= 0) fputs(options_help, stdout);
    } else if (!(context ? run_products(context, &options) : fail_in_library(NULL))) {
        status = EXIT_FAILURE;
    }
    mten_context_destroy(context);
    return status;
}
