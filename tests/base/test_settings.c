/* Reading settings from the environment. */
#include "base/settings.h"
#include "base/util.h"
#include "support/test.h"

#include <meshten/dtype.h>

#include <unistd.h>

static void byte_counts_take_units(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t bytes;
    } good[] = {{"0", 0},         {"1048576", 1 << 20}, {"64K", 64 << 10},       {"256 MiB", 256 << 20},
                {"1gb", 1 << 30}, {" 7 B ", 7},         {"3T", INT64_C(3) << 40}};
    static const char *const bad[] = {"",   "K",   "-1",          "1.5G",
                                      "1Q", "1KK", "9999999999T", "99999999999999999999"};
    int64_t bytes;
    for (int i = 0; i < COUNT_OF(good); i++)
        assert_true(parse_bytes(good[i].text, &bytes) && bytes == good[i].bytes);
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_bytes(bad[i], &bytes));
}

/* Reads settings as if `variables` were the whole environment. */
static mten_status read_from(char **variables, struct settings *settings, struct error *error) {
    char **saved = environ;
    environ = variables;
    *settings = settings_default();
    mten_status status = settings_read_environment(settings, error);
    environ = saved;
    return status;
}

static void variables_override_the_defaults(void **state) {
    (void)state;
    char *variables[] = {"MTEN_DEVICE=CUDA",    "MTEN_TRANSPORT=mpi", "MTEN_MESSAGE_BYTES=4k",
                         "MTEN_STAGING_BYTES=", "MTEN_TF32=1",        "MTEN_KERNEL_CACHE=off",
                         "MTEN_TIMEOUT=0.5",    "MTENT=other",        NULL};
    struct settings settings;
    struct error error;
    require(read_from(variables, &settings, &error) == MTEN_OK);
    assert_int_equal(settings.device, MTEN_DEVICE_CUDA);
    assert_int_equal(settings.transport, TRANSPORT_MPI);
    assert_int_equal(settings.message_bytes, 4096);
    assert_int_equal(settings.staging_bytes, settings_default().staging_bytes);
    assert_true(settings.tf32 == 1 && settings.timeout == 0.5);
    assert_string_equal(settings.kernel_cache, "off");
}

static void white_space_round_a_value_is_dropped(void **state) {
    (void)state;
    char *variables[] = {"MTEN_LAZY=1\r", "MTEN_TIMEOUT= 3 ", "MTEN_BUDGET=\r", "MTEN_TRACE=my run.json\r",
                         NULL};
    struct settings settings;
    struct error error;
    require(read_from(variables, &settings, &error) == MTEN_OK);
    assert_true(settings.lazy == 1 && settings.timeout == 3 && settings.budget_bytes == 0);
    assert_string_equal(settings.trace, "my run.json");
}

static void a_bad_variable_is_named(void **state) {
    (void)state;
    static char *const cases[][2] = {
        {"MTEN_DEVISE=cpu", "MTEN_DEVISE, which is not a meshten setting"},
        {"MTEN_DEVICE=cu", "MTEN_DEVICE is \"cu\"; expected auto|cpu|cuda"},
        {"MTEN_MESSAGE_BYTES=2G", "from 1 to 1G"},
        {"MTEN_STAGING_BYTES=63", "64 or more"},
        {"MTEN_TIMEOUT=0", "more than 0"},
        {"MTEN_TIMEOUT=nan", "more than 0"},
        {"MTEN_TIMEOUT=5s", "seconds"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct settings settings;
        struct error error;
        require(read_from((char *[]){cases[i][0], NULL}, &settings, &error) == MTEN_ERROR_ARGUMENT);
        assert_contains(error.message, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(byte_counts_take_units),
        cmocka_unit_test(variables_override_the_defaults),
        cmocka_unit_test(white_space_round_a_value_is_dropped),
        cmocka_unit_test(a_bad_variable_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
