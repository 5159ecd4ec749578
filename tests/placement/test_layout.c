/* Layouts: the boxes they give, their canonical form, and the descriptions they refuse. */
#include "base/util.h"
#include "placement/fixture.h"

#include <inttypes.h>

static void boxes_are_nested_chunks(void **state) {
    (void)state;
    static const struct {
        const char *mesh, *placements;
        int64_t length;
        const char *spans;
    } cases[] = {
        {"4", "S(0)", 5, "0:2 2:4 4:5 5:5 "},
        {"2x2", "S(0),S(-1)", 5, "0:2 2:3 3:4 4:5 "},
        {"2x2", "S(0,order=7),S(0,order=-3)", 5, "0:2 3:4 2:3 4:5 "},
        {"2x2", "P,S(0)", 5, "0:3 3:5 0:3 3:5 "},
        {"2x2", "S(0,order=1),S(0,lengths=3+0+1+1)", 5, "0:3 3:4 3:3 4:5 "},
        {"3", "S(0)", 0, "0:0 0:0 0:0 "},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct fixture f = {.world.size = 5};
        struct layout layout = fixture_layout(&f, fixture_mesh(&f, cases[i].mesh, NULL),
                                              MTEN_SHAPE(cases[i].length), cases[i].placements);
        struct text text = {0};
        mten_box box;
        for (int rank = 0; layout_box(&layout, rank, &box); rank++)
            text_add(&text, "%" PRId64 ":%" PRId64 " ", box.start[0], box.start[0] + box.shape.length[0]);
        assert_text(&text, cases[i].spans);
        assert_true(box.shape.ndim == 1 && box.shape.length[0] == 0);
        fixture_free(&f);
    }
}

static void equal_layouts_have_one_form(void **state) {
    (void)state;
    static const struct {
        const char *a, *b;
        bool equal;
    } cases[] = {
        {"S(1),R", "S(-1,order=5),R", true},
        {"S(0),S(0)", "S(0,order=2),S(0,order=9)", true},
        {"S(0),S(0)", "S(0),S(0,lengths=2+1+1+1)", true},
        {"S(0,lengths=1+4),R", "S(0,lengths=1+4),R", true},
        {"S(0,lengths=1+4),R", "S(0,lengths=4+1),R", false},
        {"S(0,lengths=1+4),R", "S(0),R", false},
        {"S(0),S(0)", "S(0,order=1),S(0)", false},
        {"P,R", "P(avg),R", false},
    };
    struct fixture f = {.world.size = 4};
    const struct mesh *mesh = fixture_mesh(&f, "2x2", NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct layout a = fixture_layout(&f, mesh, MTEN_SHAPE(5, 4), cases[i].a);
        struct layout b = fixture_layout(&f, mesh, MTEN_SHAPE(5, 4), cases[i].b);
        assert_int_equal(layout_equal(&a, &b), cases[i].equal);
    }
    struct layout edited = fixture_layout(&f, mesh, MTEN_SHAPE(5, 4), "R,S(0,lengths=1+4)");
    edited.axis[1].kind = MTEN_REPLICATE;
    edited.shape.ndim = 1;
    layout_canonicalize(&edited);
    struct layout plain = layout_replicated(mesh, &MTEN_SHAPE(5));
    assert_true(layout_equal(&edited, &plain) && edited.shape.length[1] == 0);
    fixture_free(&f);
}

static void expect_refusal(struct fixture *f, mten_dtype dtype, mten_shape shape, mten_placements placements,
                           const char *cause) {
    struct layout layout;
    assert_int_equal(layout_init(&layout, f->meshes[0], dtype, &shape, &placements, &f->arena, &f->error),
                     MTEN_ERROR_ARGUMENT);
    assert_contains(f->error.message, cause);
}

static void a_bad_description_names_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"R", "2 axes takes 2 placements, not 1"},
        {"R,S(2)", "axis 1: dim 2 is out of range for a 2-d tensor"},
        {"S(-3),R", "axis 0: dim -3 is out of range"},
        {"P,P(max)", "P(sum) and P(max) cannot mix"},
        {"P(avg),R", "needs a float dtype, not i32"},
        {"S(0,lengths=2+2),R", "the lengths sum to 4, but dim 0 has length 5"},
        {"S(0,lengths=2+3),S(0)", "4 pieces, but the list of lengths has 2"},
        {"S(0,lengths=6+-1),R", "negative length -1"},
        {"S(0,lengths=9223372036854775807+6),R", "overflows"},
        {"S(0,lengths=5+0+0+0),S(0,lengths=5+0+0+0)", "already gives lengths"},
    };
    struct fixture f = {.world.size = 4};
    fixture_mesh(&f, "2x2", NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_placements placements;
        require(placements_parse(cases[i][0], &f.arena, &placements, &f.error) == MTEN_OK);
        expect_refusal(&f, MTEN_I32, MTEN_SHAPE(5, 4), placements, cases[i][1]);
    }
    const mten_placement r = mten_replicate(), odd = {.kind = (mten_placement_kind)3};
    expect_refusal(&f, MTEN_F32, MTEN_SHAPE_0D, MTEN_PLACE(r, mten_shard(0)), "for a 0-d tensor");
    expect_refusal(&f, MTEN_F32, MTEN_SHAPE(5), MTEN_PLACE(r, odd), "3 is not a kind");
    expect_refusal(&f, MTEN_F32, MTEN_SHAPE(5), MTEN_PLACE(r, mten_partial((mten_reduce)5)),
                   "not a reduction");
    expect_refusal(&f, MTEN_F32, MTEN_SHAPE(5), MTEN_PLACE(r, mten_shard_lengths(0, 2, NULL)), "NULL");
    expect_refusal(&f, MTEN_F32, MTEN_SHAPE(INT64_MAX, 2), MTEN_PLACE(r, r), "overflows");
    expect_refusal(&f, MTEN_NO_DTYPE, MTEN_SHAPE(5), MTEN_PLACE(r, r), "not a dtype");
    fixture_free(&f);
}

/* Returns the length of the position's piece. */
static int64_t check_piece(const struct layout *layout, int dim, int position) {
    int at[MTEN_MAX_AXES], back[MTEN_MAX_AXES] = {0};
    mten_box box;
    mesh_coordinates(layout->mesh, position, at);
    require(layout_box(layout, layout->mesh->ranks[position], &box));
    int piece = layout_piece_at(layout, dim, at);
    assert_int_equal(box.start[dim], layout_cut(layout, dim, piece));
    assert_int_equal(box.start[dim] + box.shape.length[dim], layout_cut(layout, dim, piece + 1));
    for (int64_t i = 0; i < box.shape.length[dim]; i++)
        assert_int_equal(layout_piece_holding(layout, dim, box.start[dim] + i), piece);
    layout_move_to_piece(layout, dim, piece, back);
    assert_int_equal(layout_piece_at(layout, dim, back), piece);
    return box.shape.length[dim];
}

static void check_slice(struct fixture *f, const struct layout *layout, int dim, uint64_t *seed) {
    int length = (int)layout->shape.length[dim], start = random_between(seed, 0, length);
    int stop = random_between(seed, start, length), step = random_between(seed, 1, 4), taken = 0;
    struct layout slice;
    require(layout_slice(layout, dim, start, stop, step, &f->arena, &slice, &f->error) == MTEN_OK);
    for (int index = start; index < stop; index += step)
        assert_int_equal(layout_piece_holding(&slice, dim, taken++),
                         layout_piece_holding(layout, dim, index));
    assert_int_equal(slice.shape.length[dim], taken);
    assert_int_equal(layout_cut(&slice, dim, layout_pieces(&slice, dim)), taken);
}

static void pieces_boxes_and_slices_agree(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        struct fixture f;
        random_world(&f, &seed);
        const struct mesh *mesh = random_mesh(&f, &seed);
        struct layout layout = random_layout(&f, mesh, random_shape(&seed), true, &seed);
        for (int dim = 0; dim < layout.shape.ndim; dim++) {
            int64_t longest = 0;
            for (int position = 0; position < mesh->size; position++)
                longest = max_i64(longest, check_piece(&layout, dim, position));
            assert_int_equal(layout_longest_pieces(&layout).length[dim], longest);
            assert_int_equal(layout_cut(&layout, dim, 0), 0);
            check_slice(&f, &layout, dim, &seed);
        }
        fixture_free(&f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(boxes_are_nested_chunks),
        cmocka_unit_test(equal_layouts_have_one_form),
        cmocka_unit_test(a_bad_description_names_its_cause),
        cmocka_unit_test(pieces_boxes_and_slices_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
