/* Pictures of layouts. */
#include "base/util.h"
#include "placement/draw.h"
#include "placement/fixture.h"

static struct text draw(const char *mesh, mten_shape shape, const char *placements) {
    struct fixture f = {.world.size = 16384};
    struct layout layout = fixture_layout(&f, fixture_mesh(&f, mesh, NULL), shape, placements);
    struct text text = {0};
    layout_draw(&layout, &text);
    fixture_free(&f);
    return text;
}

static void a_matrix_is_a_grid(void **state) {
    (void)state;
    struct text text = draw("dp=2,tp=2", MTEN_SHAPE(8, 5), "S(1),S(0)");
    assert_text(&text, "       0:3      3:5\n"
                       "    ┌────────┬────────┐\n"
                       "0:4 │ rank 0 │ rank 2 │\n"
                       "    │ [4,3]  │ [4,2]  │\n"
                       "    ├────────┼────────┤\n"
                       "4:8 │ rank 1 │ rank 3 │\n"
                       "    │ [4,3]  │ [4,2]  │\n"
                       "    └────────┴────────┘\n"
                       "dim 0 down, cut by tp; dim 1 across, cut by dp\n");
}

static void a_vector_is_a_row_that_shows_empty_shards(void **state) {
    (void)state;
    struct text text = draw("3", MTEN_SHAPE(4), "S(0)");
    assert_text(&text, "   0:2      2:4      4:4\n"
                       "┌────────┬────────┬────────┐\n"
                       "│ rank 0 │ rank 1 │ rank 2 │\n"
                       "│  [2]   │  [2]   │ empty  │\n"
                       "└────────┴────────┴────────┘\n"
                       "dim 0 across, cut by axis 0\n");
}

static void a_cell_lists_replicas_and_terms(void **state) {
    (void)state;
    struct text text = draw("2x2", MTEN_SHAPE_0D, "P(max),R");
    assert_text(&text, "┌────────────────┐\n"
                       "│ ranks 0+2, 1+3 │\n"
                       "│     scalar     │\n"
                       "└────────────────┘\n"
                       "2 replicas along axis 1\n"
                       "+ joins the 2 terms of a value: max along axis 0\n");
}

static void a_third_cut_dim_makes_panels(void **state) {
    (void)state;
    struct text text = draw("2x2x2", MTEN_SHAPE(6, 4, 4, 3), "S(0),S(1),S(2)");
    assert_contains(text_string(&text), "dim 0 at 0:3\n");
    assert_contains(text_string(&text), "dim 0 at 3:6\n");
    assert_contains(text_string(&text), "2:4 │  rank 6   │  rank 7   │\n");
    text_free(&text);
}

static void a_huge_mesh_fits_a_page_and_shows_its_ends(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"16384", "S(0)", "rank 16383"},
        {"16384", "S(2)", "rank 16383"},
        {"16384", "R", ", …, 16383"},
        {"16384", "P", "+…+16383"},
        {"128x128", "S(0),S(1)", "rank 16383"},
        {"16x32x32", "S(0),S(1),S(2)", "rank 16383"},
        {"4096x2x2", "S(0),S(1),S(2)", "rank 16383"},
        {"16x32x32", "S(1),R,P(avg)", "15360+…+15391"},
        {"a_very_long_name_for_the_first_axis_of_this_mesh=128,and_an_even_longer_name_for_the_second_one="
         "128",
         "S(0),S(1)", "…\n"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct text text = draw(cases[i][0], MTEN_SHAPE(1 << 18, 1 << 18, 1 << 18), cases[i][1]);
        int lines = 0, width = 0;
        for (const char *c = text_string(&text); *c; c++) {
            lines += *c == '\n';
            width = *c == '\n' ? 0 : width + (((unsigned char)*c & 0xc0) != 0x80);
            assert_true(width <= 100 && lines <= 40);
        }
        assert_contains(text_string(&text), cases[i][2]);
        text_free(&text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_matrix_is_a_grid),
        cmocka_unit_test(a_vector_is_a_row_that_shows_empty_shards),
        cmocka_unit_test(a_cell_lists_replicas_and_terms),
        cmocka_unit_test(a_third_cut_dim_makes_panels),
        cmocka_unit_test(a_huge_mesh_fits_a_page_and_shows_its_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
