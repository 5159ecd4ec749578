/* A tensor that the kernel would grant but could not back is an error. The linker sends the library's fopen
 * here, so that the machine can seem small. */
#include "support/harness.h"

#include "device/cpu/host_room.h"

#define MIB (INT64_C(1) << 20)

struct fake {
    const char *path, *text;
};

static const struct fake *fakes; /* ends with a NULL path */
static const char *later_meminfo;
static int looks_until_later;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
    if (!fakes) return __real_fopen(path, mode);
    for (const struct fake *fake = fakes; fake->path; fake++) {
        if (strcmp(path, fake->path) != 0) continue;
        const char *text = later_meminfo && --looks_until_later < 0 ? later_meminfo : fake->text;
        return fmemopen((void *)text, strlen(text), "r");
    }
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const char small_machine[] = "MemTotal: 99999999 kB\nMemAvailable:  196608 kB\nSwapFree: 65536 kB\n";

static void the_tightest_limit_counts(void **state) {
    (void)state;
    fakes = (struct fake[]){{"/proc/meminfo", small_machine}, {NULL, NULL}};
    assert_int_equal(host_room_bytes(), 256 * MIB);
    fakes = (struct fake[]){{"/proc/meminfo", small_machine},
                            {"/proc/self/cgroup", "0::/job/step\n"},
                            {"/sys/fs/cgroup/job/step/memory.max", "max\n"},
                            {"/sys/fs/cgroup/job/memory.max", "9000\n"},
                            {"/sys/fs/cgroup/job/memory.current", "8000\n"},
                            {"/sys/fs/cgroup/job/memory.stat", "anon 7\ninactive_file 200\nactive_file 30\n"},
                            {NULL, NULL}};
    assert_int_equal(host_room_bytes(), 1230);
    fakes = (struct fake[]){{"/proc/meminfo", small_machine},
                            {"/proc/self/cgroup", "5:cpu:/other\n4:memory:/container/7\n0::/\n"},
                            {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"},
                            {"/sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"},
                            {"/sys/fs/cgroup/memory/memory.stat", "active_file 9\ntotal_active_file 50\n"},
                            {NULL, NULL}};
    assert_int_equal(host_room_bytes(), 4050);
    fakes = NULL;
}

static mten_tensor *bytes_of(int64_t bytes) {
    return mten_full(line, MTEN_U8, MTEN_SHAPE(bytes), placed("R"), mten_int(1));
}

/* A cast, since a constant need not be stored. */
static void expect_no_room(int64_t bytes) {
    assert_null(mten_cast(mten_expand(bytes_of(1), MTEN_SHAPE(bytes)), MTEN_I8));
    assert_int_equal(mten_last_status(context), MTEN_ERROR_MEMORY);
    assert_contains(mten_last_error(context), "to spare");
    EXPECT_ELEMENTS(mten_neg(VECTOR(1, 2)), -1, -2);
}

static void more_than_the_machine_has(void **state) {
    (void)state;
    expect_no_room(INT64_C(1) << 45);
    expect_no_room(INT64_C(1) << 56);
}

static void more_than_is_left(void **state) {
    (void)state;
    fakes = (struct fake[]){{"/proc/meminfo", small_machine}, {NULL, NULL}};
    expect_no_room(256 * MIB);
    assert_non_null(bytes_of(40 * MIB));
    fakes = NULL;
}

static void another_rank_takes_the_room_meanwhile(void **state) {
    (void)state;
    fakes = (struct fake[]){{"/proc/meminfo", small_machine}, {NULL, NULL}};
    later_meminfo = "MemAvailable: 65536 kB\n";
    looks_until_later = 4;
    expect_no_room(128 * MIB);
    fakes = NULL;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_limit_counts),
                                       SCOPED_TEST(more_than_the_machine_has), SCOPED_TEST(more_than_is_left),
                                       SCOPED_TEST(another_rank_takes_the_room_meanwhile)};
    return cmocka_run_group_tests(tests, harness_start, harness_stop);
}
