/* Meshes: their text form, their ranks and their sub-meshes. */
#include "base/util.h"
#include "placement/fixture.h"

static const struct world world = {.size = 12};

static mten_status create(const char *text, const int *ranks, int rank_count, struct mesh **mesh,
                          struct error *error) {
    struct mesh_axes axes;
    TRY(mesh_axes_parse(text, &axes, error));
    return mesh_create(&world, &axes, ranks, rank_count, MTEN_DEVICE_CPU, mesh, error);
}

static void assert_mesh(struct mesh *mesh, const char *expected) {
    struct text text = {0};
    mesh_write(mesh, &text);
    assert_text(&text, expected);
    mesh_destroy(mesh);
}

static void text_is_read_and_written(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"4", "4"},          {" 2 X 3 ", "2x3"},     {"2,3", "2x3"},
        {"2x-1x2", "2x3x2"}, {"-1", "12"},           {"dp = 2 , tp = -1", "dp=2,tp=6"},
        {"x=2,2", "x=2,2"},  {"a=2xb=2", "a=2,b=2"}, {"Data-1=2,é=1", "Data-1=2,é=1"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct mesh *mesh;
        struct error error;
        require(create(cases[i][0], NULL, 0, &mesh, &error) == MTEN_OK);
        assert_mesh(mesh, cases[i][1]);
    }
}

static void bad_text_names_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {NULL, "NULL"},
        {"", "expected the size of an axis at the end"},
        {"2x", "expected the size of an axis at the end"},
        {"2;2", "expected \",\" or \"x\" at \";2\""},
        {"dp", "expected \"=\""},
        {"2x0", "axis 1 has size 0"},
        {"-2", "axis 0 has size -2"},
        {"-1x-1", "only one axis"},
        {"5x-1", "5 ranks, which does not divide 12"},
        {"a=2,a=2", "axes 0 and 1 are both \"a\""},
        {"4x4", "needs 16 ranks, but the job has 12"},
        {"65536x65536", "overflow"},
        {"99999999999999999999", "out of range"},
        {"1x1x1x1x1x1x1x1x1", "at most 8 axes"},
        {"a123456789012345678901234567890123456789012345678901234567890123=2", "has 64 bytes"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct mesh *mesh;
        struct error error;
        require(create(cases[i][0], NULL, 0, &mesh, &error) == MTEN_ERROR_ARGUMENT);
        assert_contains(error.message, cases[i][1]);
    }
}

static void a_description_is_checked(void **state) {
    (void)state;
    const int64_t sizes[] = {2, 3};
    struct mesh_axes axes;
    struct error error;
    require(mesh_axes_init(&axes, 2, sizes, (const char *const[]){NULL, "tp"}, &error) == MTEN_OK);
    assert_string_equal(axes.name[0], "");
    assert_string_equal(axes.name[1], "tp");
    require(mesh_axes_init(&axes, 1, sizes, (const char *const[]){"a,b"}, &error) == MTEN_ERROR_ARGUMENT);
    assert_contains(error.message, "\"a,b\" cannot name an axis");
    require(mesh_axes_init(&axes, 9, sizes, NULL, &error) == MTEN_ERROR_ARGUMENT);
    assert_contains(error.message, "1 to 8 axes, not 9");
    require(mesh_axes_init(&axes, 1, NULL, NULL, &error) == MTEN_ERROR_ARGUMENT);
    assert_contains(error.message, "NULL");
}

static void ranks_may_be_any_subset_in_any_order(void **state) {
    (void)state;
    struct mesh *mesh;
    struct error error;
    require(create("dp=-1,tp=1", (const int[]){3, 1}, 2, &mesh, &error) == MTEN_OK);
    assert_true(mesh->positions[3] == 0 && mesh->positions[1] == 1 && mesh->positions[0] == -1);
    assert_true(mesh_find_axis(mesh, "tp") == 1 && mesh_find_axis(mesh, "pp") == -1);
    assert_mesh(mesh, "dp=2,tp=1 of ranks 3,1");

    static const struct {
        int count, ranks[3];
        const char *cause;
    } cases[] = {{2, {1, 1}, "duplicate rank: 1"},
                 {2, {0, 12}, "rank 12 is out of range"},
                 {2, {-1, 0}, "rank -1 is out of range"},
                 {3, {0, 1, 2}, "needs 2 ranks, but the list has 3"},
                 {0, {0}, "has 0 entries"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        require(create("2", cases[i].ranks, cases[i].count, &mesh, &error) == MTEN_ERROR_ARGUMENT);
        assert_contains(error.message, cases[i].cause);
    }
}

static void positions_and_groups_count_row_major(void **state) {
    (void)state;
    struct fixture f = {.world.size = 24};
    const struct mesh *mesh = fixture_mesh(&f, "2x3x4", NULL);
    int at[MTEN_MAX_AXES];
    mesh_coordinates(mesh, 18, at);
    assert_true(at[0] == 1 && at[1] == 1 && at[2] == 2);
    assert_int_equal(mesh_group_size(mesh, 5), 8);
    assert_int_equal(mesh_group_index(mesh, 5, at), 6);
    mesh_group_move(mesh, 5, 3, at);
    assert_int_equal(mesh_position(mesh, at), 7);
    assert_int_equal(mesh_group_member(mesh, 5, 18, 3), 7);
    assert_int_equal(mesh_find_axis(mesh, ""), -1);

    assert_true(mesh_same_grid(mesh, fixture_mesh(&f, "a=2,b=3,c=4", NULL)));
    assert_false(mesh_same_grid(mesh, fixture_mesh(&f, "2x4x3", NULL)));
    assert_false(mesh_same_grid(fixture_mesh(&f, "2", NULL), fixture_mesh(&f, "2", (const int[]){1, 0})));
    fixture_free(&f);
}

static void a_sub_mesh_runs_through_a_position(void **state) {
    (void)state;
    struct fixture f = {.world.size = 12};
    const struct mesh *mesh = fixture_mesh(&f, "a=2,b=3,c=2", NULL);
    const int through[] = {1, 2, 7};
    struct mesh *sub;
    require(mesh_create_sub(mesh, 2, (const int[]){2, 0}, through, &sub, &f.error) == MTEN_OK);
    assert_mesh(sub, "c=2,a=2 of ranks 4,10,5,11");

    static const struct {
        int count, axes[2];
        const char *cause;
    } cases[] = {{0, {0}, "keeps 1 to 3 axes, not 0"},
                 {2, {2, 2}, "axis 2 is listed twice"},
                 {1, {3}, "axis 3 is out of range"},
                 {1, {0}, "coordinate 7 is out of range"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        require(mesh_create_sub(mesh, cases[i].count, cases[i].axes, through, &sub, &f.error) != MTEN_OK);
        assert_contains(f.error.message, cases[i].cause);
    }
    fixture_free(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_read_and_written),
        cmocka_unit_test(bad_text_names_its_cause),
        cmocka_unit_test(a_description_is_checked),
        cmocka_unit_test(ranks_may_be_any_subset_in_any_order),
        cmocka_unit_test(positions_and_groups_count_row_major),
        cmocka_unit_test(a_sub_mesh_runs_through_a_position),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
