/* Times a save and a load of a checkpoint, beside a plain write with fsync and a plain read of the same
 * bytes.
 *
 * Usage: bench_checkpoint FOLDER [MIB]
 *
 * MIB, by default 1024, is the size over all ranks. In the plain cases each rank has a file of its own. Both
 * saves replace the former round's files, and both loads fill new memory. "Cold" drops the files from the
 * page cache first. */
#include "clock.h"

#include <meshten/meshten.h>

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TENSORS = 16, COLUMNS = 4096, ROUNDS = 5, MIB = 1 << 20 };

struct bench {
    mten_mesh *mesh;
    int rank;
    int64_t rows, share_bytes; /* of each tensor */
    char plain[32], shard[80], names[TENSORS][16];
    mten_named_tensor tensors[TENSORS]; /* to save */
    char *memory[TENSORS];              /* of the plain cases */
};

static bool plain_write(struct bench *bench, mten_context *context) {
    (void)context;
    FILE *file = fopen(bench->plain, "wb");
    if (!file) return false;
    bool good = true;
    for (int i = 0; i < TENSORS && good; i++)
        good = fwrite(bench->memory[i], (size_t)bench->share_bytes, 1, file) == 1;
    good = good && fflush(file) == 0 && fsync(fileno(file)) == 0;
    return fclose(file) == 0 && good;
}

static bool plain_read(struct bench *bench, mten_context *context) {
    (void)context;
    FILE *file = fopen(bench->plain, "rb");
    if (!file) return false;
    bool good = true;
    for (int i = 0; i < TENSORS && good; i++) {
        bench->memory[i] = malloc((size_t)bench->share_bytes);
        good = bench->memory[i] && fread(bench->memory[i], (size_t)bench->share_bytes, 1, file) == 1;
    }
    return fclose(file) == 0 && good;
}

static bool save(struct bench *bench, mten_context *context) {
    return mten_checkpoint_save(context, "bench-checkpoint", TENSORS, bench->tensors, NULL) == MTEN_OK;
}

static bool load_along(struct bench *bench, mten_context *context, int dim) {
    mten_checkpoint *checkpoint = mten_checkpoint_open(context, "bench-checkpoint");
    bool good = true;
    for (int i = 0; i < TENSORS && good; i++)
        good =
            mten_checkpoint_load(checkpoint, bench->names[i], bench->mesh, MTEN_PLACE(mten_shard(dim)), NULL);
    mten_checkpoint_close(checkpoint);
    return good;
}

static bool load(struct bench *bench, mten_context *context) {
    return load_along(bench, context, 0);
}

static bool load_resharded(struct bench *bench, mten_context *context) {
    return load_along(bench, context, 1);
}

static const struct job {
    const char *name;
    bool (*run)(struct bench *bench, mten_context *context);
    enum { WRITES, WARM, COLD } kind;
    int baseline;
} jobs[] = {{"plain write", plain_write, WRITES, 0},
            {"save", save, WRITES, 0},
            {"plain read, cold", plain_read, COLD, 2},
            {"load, cold", load, COLD, 2},
            {"load by columns, cold", load_resharded, COLD, 2},
            {"plain read, cached", plain_read, WARM, 5},
            {"load, cached", load, WARM, 5},
            {"load by columns, cached", load_resharded, WARM, 5}};
enum { JOBS = sizeof jobs / sizeof *jobs };

static bool drop_from_cache(const char *path) {
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0) return false;
    bool dropped = posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED) == 0;
    return close(descriptor) == 0 && dropped;
}

static bool prepare(struct bench *bench, const struct job *job) {
    if (job->kind == COLD) return drop_from_cache(job->run == plain_read ? bench->plain : bench->shard);
    for (int i = 0; i < TENSORS && job->kind == WRITES; i++) {
        mten_tensor *tensor = mten_rand(bench->mesh, MTEN_F32, MTEN_SHAPE(bench->rows, COLUMNS),
                                        MTEN_PLACE(mten_shard(0)), (uint64_t)i);
        bench->tensors[i] = (mten_named_tensor){bench->names[i], tensor};
        if (job->run == save) continue;
        bench->memory[i] = malloc((size_t)bench->share_bytes);
        if (mten_evaluate(1, &tensor) || mten_tensor_read_local(tensor, bench->memory[i], bench->share_bytes))
            return false;
        mten_tensor_release(tensor);
    }
    return true;
}

/* A virtual machine may give free pages back to its host, and the first job to touch them again then pays
 * several times its own cost. So before every job alike, as many pages as it can need are touched and freed.
 */
static bool touch_free_memory(const struct bench *bench) {
    size_t bytes = (size_t)bench->share_bytes * TENSORS * 3;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    memset(memory, 1, bytes);
    return munmap(memory, bytes) == 0;
}

/* In a context of its own, so that no load finds freed blocks to use again. Gives the seconds, or -1. */
static double time_job(struct bench *bench, const struct job *job) {
    mten_context *context = mten_context_create(NULL);
    bench->mesh = mten_mesh_parse(context, "-1");
    bool good =
        bench->mesh && prepare(bench, job) && touch_free_memory(bench) && mten_sync(context) == MTEN_OK;
    double start = seconds_now();
    good = good && job->run(bench, context) && mten_sync(context) == MTEN_OK;
    double seconds = seconds_now() - start;
    if (!good && mten_last_status(context))
        fprintf(stderr, "%s: %s\n", job->name, mten_last_error(context));
    else if (!good)
        perror(job->name);
    for (int i = 0; i < TENSORS; i++) {
        free(bench->memory[i]);
        bench->memory[i] = NULL;
    }
    mten_context_destroy(context);
    return good ? seconds : -1;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The jobs take turns, so that a change in the machine's load strikes all alike. */
static bool measure(struct bench *bench) {
    double seconds[JOBS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        for (int job = 0; job < JOBS; job++) {
            seconds[job][round] = time_job(bench, &jobs[job]);
            if (seconds[job][round] < 0) return false;
        }
    for (int job = 0; job < JOBS && bench->rank == 0; job++) {
        double *times = seconds[job];
        qsort(times, ROUNDS, sizeof *times, compare);
        printf("%-24s median %.3f s (%.3f to %.3f)  %.2f times plain\n", jobs[job].name, times[ROUNDS / 2],
               times[0], times[ROUNDS - 1], times[ROUNDS / 2] / seconds[jobs[job].baseline][ROUNDS / 2]);
    }
    return true;
}

int main(int argc, char **argv) {
    int64_t mib = argc == 3 ? strtoll(argv[2], NULL, 10) : 1024;
    if (argc < 2 || argc > 3 || mib < 1 || mib > INT_MAX || chdir(argv[1]) != 0) {
        fprintf(stderr, "Usage: bench_checkpoint FOLDER [MIB]\nThe folder must exist.\n");
        return 2;
    }
    mten_context *context = mten_context_create(NULL);
    if (!context) return fprintf(stderr, "%s\n", mten_last_error(NULL)), 1;
    int ranks = mten_context_size(context);
    int64_t row_bytes = COLUMNS * (int64_t)sizeof(float),
            share_rows = (mib * MIB / TENSORS / row_bytes + ranks - 1) / ranks;
    struct bench bench = {.rank = mten_context_rank(context),
                          .rows = share_rows * ranks,
                          .share_bytes = share_rows * row_bytes};
    snprintf(bench.plain, sizeof bench.plain, "bench-plain-%d", bench.rank);
    snprintf(bench.shard, sizeof bench.shard, "bench-checkpoint/shard-%05d-model-00001-of-00001.safetensors",
             bench.rank + 1);
    for (int i = 0; i < TENSORS; i++)
        snprintf(bench.names[i], sizeof bench.names[i], "t%02d", i);
    if (bench.rank == 0) printf("%lld MiB in %d tensors on %d ranks\n", (long long)mib, TENSORS, ranks);
    bool good = measure(&bench);
    unlink(bench.plain);
    /* An empty checkpoint has just its manifest. */
    if (good && mten_checkpoint_save(context, "bench-checkpoint", 0, NULL, NULL) == MTEN_OK &&
        bench.rank == 0)
        good = unlink("bench-checkpoint/meshten-checkpoint.json") == 0 && rmdir("bench-checkpoint") == 0;
    mten_context_destroy(context);
    return good ? 0 : 1;
}
