/* Interning specs. */
#include "placement/fixture.h"
#include "placement/spec.h"
#include "support/box.h"

static struct spec *intern(struct spec_table *table, mten_dtype dtype, const struct layout *layout) {
    struct spec *spec;
    struct error error;
    require(spec_intern(table, dtype, layout, &spec, &error) == MTEN_OK);
    return spec;
}

static void specs_are_the_same_exactly_if_they_are_equal(void **state) {
    (void)state;
    enum { COUNT = 400 };
    struct fixture f = {.world.size = 4};
    const struct mesh *meshes[] = {fixture_mesh(&f, "2x2", NULL), fixture_mesh(&f, "2x2", NULL)};
    struct spec_table table = {.rank = 1};
    static struct layout layouts[COUNT];
    struct spec *specs[COUNT];
    uint64_t seed = 3;
    for (int i = 0; i < COUNT; i++) {
        layouts[i] = random_layout(&f, meshes[i % 2], i % 3 ? MTEN_SHAPE(3, 3) : MTEN_SHAPE(3), true, &seed);
        specs[i] = intern(&table, i % 5 ? MTEN_F32 : MTEN_F16, &layouts[i]);
        assert_true(layout_equal(&specs[i]->layout, &layouts[i]));
        for (int k = 0; k < i; k++)
            assert_int_equal(specs[i] == specs[k],
                             !(i % 5) == !(k % 5) && layout_equal(&layouts[i], &layouts[k]));
    }
    assert_in_range(table.specs.count, 2, COUNT - 1);
    for (int i = 0; i < COUNT; i++)
        spec_release(specs[i]);
    assert_int_equal(table.specs.count, 0);
    spec_table_free(&table);
    fixture_free(&f);
}

static void a_spec_owns_its_cuts_and_knows_its_box(void **state) {
    (void)state;
    struct fixture f = {.world.size = 3};
    const struct mesh *mesh = fixture_mesh(&f, "2x1", (const int[]){2, 1});
    struct layout layout = fixture_layout(&f, mesh, MTEN_SHAPE(4, 3), "S(0,lengths=1+3),R");
    struct spec_table inside = {.rank = 1}, outside = {.rank = 0};
    struct spec *spec = intern(&inside, MTEN_F32, &layout), *absent = intern(&outside, MTEN_F32, &layout);
    arena_free(&f.arena);

    assert_true(spec->member && !absent->member);
    assert_true(box_equal(&spec->box, &(mten_box){MTEN_SHAPE(3, 3), {1, 0}}));
    assert_int_equal(layout_cut(&spec->layout, 0, 1), 1);
    struct text text = {0};
    spec_write(spec, &text);
    assert_text(&text, "f32[4,3] S(0,lengths=1+3),R");
    spec_release(spec);
    spec_release(absent);
    spec_release(NULL);
    spec_table_free(&inside);
    spec_table_free(&outside);
    fixture_free(&f);
}

static void long_lists_of_cuts_are_told_apart(void **state) {
    (void)state;
    struct fixture f = {.world.size = 300};
    struct layout whole = fixture_layout(&f, fixture_mesh(&f, "300", NULL), MTEN_SHAPE(900), "S(0)"), head,
                  tail;
    require(layout_slice(&whole, 0, 0, 899, 1, &f.arena, &head, &f.error) == MTEN_OK);
    require(layout_slice(&whole, 0, 1, 900, 1, &f.arena, &tail, &f.error) == MTEN_OK);
    struct spec_table table = {0};
    struct spec *specs[] = {intern(&table, MTEN_I8, &head), intern(&table, MTEN_I8, &tail),
                            intern(&table, MTEN_I8, &tail)};
    assert_true(specs[0] != specs[1] && specs[1] == specs[2]);
    for (int i = 0; i < 3; i++)
        spec_release(specs[i]);
    spec_table_free(&table);
    fixture_free(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(specs_are_the_same_exactly_if_they_are_equal),
        cmocka_unit_test(a_spec_owns_its_cuts_and_knows_its_box),
        cmocka_unit_test(long_lists_of_cuts_are_told_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
