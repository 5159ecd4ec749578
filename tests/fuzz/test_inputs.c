/* Replays the kept inputs of the fuzz targets. Those named good-* must be accepted, and the others refused.
 */
#include "support/test.h"

#include "fuzz/target.h"

#include <glob.h>
#include <stdio.h>

static void replay(void **state) {
    const char *target = *state;
    char pattern[sizeof INPUT_FOLDER + 32], data[8192];
    snprintf(pattern, sizeof pattern, INPUT_FOLDER "/%s/*", target);
    glob_t found;
    require(glob(pattern, 0, NULL, &found) == 0);
    for (char **path = found.gl_pathv; *path; path++) {
        FILE *file = fopen(*path, "rb");
        require(file);
        size_t bytes = fread(data, 1, sizeof data, file);
        require(fclose(file) == 0 && bytes < sizeof data);
        struct error error = {0};
        bool good = strstr(strrchr(*path, '/'), "/good-");
        if ((fuzz_target_run(target, data, bytes, &error) == MTEN_OK) != good)
            fail_msg("%s: %s", *path, good ? error.message : "it was accepted");
    }
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(replay, "safetensors"), cmocka_unit_test_prestate(replay, "manifest"),
        cmocka_unit_test_prestate(replay, "index"),       cmocka_unit_test_prestate(replay, "npy"),
        cmocka_unit_test_prestate(replay, "program"),     cmocka_unit_test_prestate(replay, "mesh"),
        cmocka_unit_test_prestate(replay, "placements")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
