/* The comparison behind test_sample fails for each way that an answer can be wrong. */
#include "support/test.h"

#include "program/answer.h"

static bool matches(const char *printed, const char *expected) {
    FILE *got = fmemopen((void *)printed, strlen(printed), "r");
    FILE *want = fmemopen((void *)expected, strlen(expected), "r");
    require(got && want);
    char fault[ANSWER_FAULT_BYTES];
    bool result = answer_matches(got, want, fault);
    fclose(got);
    fclose(want);
    return result;
}

#define RECORD(name, dtype, shape, rest)                                                                     \
    "{\"name\":\"" name "\",\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data\":" rest "}\n"
#define PAIR(dtype, rest) RECORD("x", dtype, "[2]", rest)

static void floats_have_a_tolerance(void **state) {
    (void)state;
    assert_true(matches(PAIR("f32", "[160.015,0.0009]"), PAIR("f32", "[160.0,0.0]")));
    assert_false(matches(PAIR("f32", "[160.017,0]"), PAIR("f32", "[160.0,0.0]")));
    assert_false(matches(PAIR("f32", "[160,0.0011]"), PAIR("f32", "[160.0,0.0]")));
    assert_false(matches(PAIR("f64", "[1.000000001,0]"), PAIR("f64", "[1.0,0.0]")));
    assert_true(matches(PAIR("f32", "[\"nan\",1]"), PAIR("f32", "[\"nan\",1.0]")));
    assert_false(matches(PAIR("f32", "[\"nan\",1]"), PAIR("f32", "[0.0,1.0]")));
    assert_false(matches(PAIR("f32", "[\"inf\",1]"), PAIR("f32", "[\"-inf\",1.0]")));
}

static void all_else_is_exact(void **state) {
    (void)state;
    const char *want = PAIR("i64", "[4611686018427387905,1]");
    assert_true(matches(want, want));
    assert_false(matches(PAIR("i64", "[4611686018427387904,1]"), want));
    want = PAIR("f32", "[1,2]");
    assert_false(matches(RECORD("y", "f32", "[2]", "[1,2]"), want));
    assert_false(matches(RECORD("x", "f32", "[1,2]", "[1,2]"), want));
    assert_false(matches(PAIR("f64", "[1,2]"), want));
    assert_false(matches(PAIR("f32", "[1,2,3]"), want));
    assert_false(matches("not JSON\n", want));
    assert_false(matches(PAIR("f32", "[1,2]") PAIR("f32", "[1,2]"), want));
    assert_false(matches(want, PAIR("f32", "[1,2]") PAIR("f32", "[1,2]")));
}

static void locals_and_failures_count(void **state) {
    (void)state;
    const char *want = PAIR("f32", "[1,2],\"locals\":[[1],[2]]");
    assert_true(matches(want, want));
    assert_false(matches(PAIR("f32", "[1,2],\"locals\":[[2],[1]]"), want));
    assert_false(matches(PAIR("f32", "[1,2]"), want));
    const char *failure = "{\"line\":3,\"error\":\"why\"}\n";
    assert_true(matches("{\"line\":3,\"error\":\"other words\"}\n", failure));
    assert_false(matches("{\"line\":4,\"error\":\"why\"}\n", failure));
    assert_false(matches(want, failure));
    assert_false(matches(failure, want));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(floats_have_a_tolerance),
                                       cmocka_unit_test(all_else_is_exact),
                                       cmocka_unit_test(locals_and_failures_count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
