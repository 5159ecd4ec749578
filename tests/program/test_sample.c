/* Runs the programs that match the patterns on the command line, and compares what they print with PyTorch's
 * answers. With --controller first, rank 0 runs them and the others serve. */
#include "support/test.h"

#include "program/answer.h"
#include "program/program.h"

#include <meshten/controller.h>
#include <meshten/counters.h>

#include <glob.h>
#include <limits.h>

static mten_context *context;
static char **patterns; /* ends with NULL */

/* Only rank 0 prints, so only it can find a fault. */
static bool program_is_right(const char *expected_path) {
    char path[PATH_MAX], fault[ANSWER_FAULT_BYTES];
    snprintf(path, sizeof path, "%.*s.jsonl", (int)(strlen(expected_path) - strlen(".expected.jsonl")),
             expected_path);
    FILE *printed = tmpfile(), *expected = fopen(expected_path, "r");
    require(printed && expected);
    mten_status status = program_run_file(context, path, printed);
    if (status != MTEN_OK && status != MTEN_ERROR_ARGUMENT)
        fail_msg("%s: %s", path, mten_last_error(context));
    rewind(printed);
    bool right = mten_context_rank(context) != 0 || answer_matches(printed, expected, fault);
    if (!right) fprintf(stderr, "%s: %s\n", path, fault);
    fclose(printed);
    fclose(expected);
    return right;
}

static void programs_print_their_answers(void **state) {
    (void)state;
    int wrong = 0;
    require(patterns[0]);
    for (char **pattern = patterns; *pattern; pattern++) {
        glob_t found;
        int programs = 0, evicting = 0;
        require(glob(*pattern, 0, NULL, &found) == 0);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            if (!strstr(found.gl_pathv[i], ".expected.jsonl")) continue;
            programs++;
            int64_t evictions = mten_counter(context, "evictions");
            wrong += !program_is_right(found.gl_pathv[i]);
            evicting += mten_counter(context, "evictions") > evictions;
        }
        if (mten_context_rank(context) == 0)
            print_message("%s: %d programs, %d with evictions on rank 0\n", *pattern, programs, evicting);
        assert_int_equal(found.gl_pathc, 2 * programs); /* no program lacks its answer */
        globfree(&found);
    }
    assert_int_equal(wrong, 0);
}

static void served_programs_print_their_answers(void **state) {
    if (mten_context_rank(context) != 0) {
        assert_int_equal(mten_controller_serve(context), MTEN_OK);
        return;
    }
    assert_int_equal(mten_controller_begin(context), MTEN_OK);
    programs_print_their_answers(state);
    assert_int_equal(mten_controller_end(context), MTEN_OK);
}

int main(int argc, char **argv) {
    bool served = argc > 1 && strcmp(argv[1], "--controller") == 0;
    struct CMUnitTest tests[] = {cmocka_unit_test(programs_print_their_answers)};
    if (served) tests[0] = (struct CMUnitTest)cmocka_unit_test(served_programs_print_their_answers);
    patterns = argv + (argc > 0) + served;
    context = mten_context_create(NULL);
    if (!context) fprintf(stderr, "%s\n", mten_last_error(NULL));
    int failed = context ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    mten_context_destroy(context);
    return failed;
}
