/* Meshes and sub-meshes, the boxes that their ranks hold, and the text of placements. */
#include "tensor/suites.h"

static void a_mesh_tells_its_axes_and_ranks(void **state) {
    (void)state;
    mten_mesh *mesh = mten_mesh_parse(context, "dp=1,tp=-1");
    expect_shape(mten_mesh_shape(mesh), MTEN_SHAPE(1, ranks));
    assert_int_equal(mten_mesh_device(mesh), mten_context_device(context));
    assert_int_equal(mten_mesh_device(host_line()), MTEN_DEVICE_CPU);
    assert_int_equal(mten_mesh_axis(mesh, "tp"), 1);
    assert_string_equal(mten_mesh_axis_name(mesh, 0), "dp");
    for (int other = 0; other < ranks; other++) {
        assert_int_equal(mten_mesh_rank_at(mesh, other), other);
        assert_int_equal(mten_mesh_coordinate(mesh, other, 0), 0);
        assert_int_equal(mten_mesh_coordinate(mesh, other, 1), other);
        assert_int_equal(mten_mesh_machine(mesh, other), mten_mesh_machine(mesh, 0));
    }
    assert_true(mten_mesh_machine(mesh, 0) >= 0);
    assert_int_equal(mten_mesh_axis(mesh, "pp"), -1);
    assert_null(mten_mesh_axis_name(mesh, 2));
    assert_int_equal(mten_mesh_rank_at(mesh, ranks), -1);
    assert_ptr_equal(mten_mesh_context(mesh), context);
    assert_int_equal(mten_mesh_coordinate(mesh, ranks, 0), -1);
    assert_int_equal(mten_mesh_coordinate(mesh, 0, 2), -1);
    assert_int_equal(mten_mesh_machine(mesh, -1), -1);
}

static void equal_meshes_are_one_handle(void **state) {
    (void)state;
    const char *names[] = {"dp", "tp"};
    mten_mesh *mesh = mten_mesh_create(context, MTEN_SHAPE(1, ranks), MESH_OPTIONS(.names = names));
    assert_non_null(mesh);
    assert_ptr_equal(mesh, mten_mesh_parse(context, "dp=1,tp=-1"));
    assert_ptr_not_equal(mesh, mten_mesh_parse(context, "tp=1,dp=-1"));
    assert_ptr_equal(mten_mesh_sub(mesh, MTEN_DIMS(1), 0), mten_mesh_parse(context, "tp=-1"));
    assert_ptr_equal(mten_tensor_mesh(counting(mesh, MTEN_SHAPE(2), "R,R", 0)), mesh);
}

/* `first` is the element of 0..5 at which this rank's part should start, and `count` its length. */
static void expect_part(mten_mesh *mesh, const char *placements, int first, int count) {
    mten_tensor *x = counting(mesh, MTEN_SHAPE(6), placements, 0);
    float part[7] = {-1, -1, -1, -1, -1, -1, -1};
    expect_ok(mten_tensor_read_local(x, part, sizeof part));
    for (int i = 0; i < COUNT_OF(part); i++)
        assert_int_equal((int)part[i], i < count ? first + i : -1);
    expect_counting(x, 0, 1);
}

static void only_the_listed_ranks_hold_data(void **state) {
    (void)state;
    if (ranks < 3) skip();
    mten_mesh *pair = mesh_of_ranks(MTEN_SHAPE(2), 2, (int[]){2, 0});
    expect_part(pair, "S(0)", rank == 2 ? 0 : 3, rank == 2 || rank == 0 ? 3 : 0);
    expect_part(pair, "R", 0, rank == 2 || rank == 0 ? 6 : 0);
    expect_part(mten_mesh_parse(context, "2"), "S(0,lengths=1+5)", rank, rank == 0 ? 1 : rank == 1 ? 5 : 0);
    assert_int_equal(mten_mesh_coordinate(pair, 1, 0), -1);
}

static void a_sub_mesh_passes_through_its_rank(void **state) {
    (void)state;
    if (ranks != 4) skip();
    mten_mesh *square = mesh_of_ranks(MTEN_SHAPE(2, 2), 4, (int[]){3, 1, 0, 2});
    expect_part(mten_mesh_sub(square, MTEN_DIMS(0), 2), "S(0)", rank == 1 ? 0 : 3, rank % 3 ? 3 : 0);
    expect_part(mten_mesh_sub(square, MTEN_DIMS(1), 1), "S(0)", rank == 3 ? 0 : 3, rank % 2 ? 3 : 0);
    assert_ptr_equal(mten_mesh_sub(square, MTEN_DIMS(1, 0), 0),
                     mesh_of_ranks(MTEN_SHAPE(2, 2), 4, (int[]){3, 0, 1, 2}));
}

static void any_ranks_box_is_known_with_no_traffic(void **state) {
    (void)state;
    if (ranks != 4) skip();
    static const struct {
        const char *placements;
        int64_t start[4], length[4];
    } cases[] = {
        {"S(0),R", {0, 0, 3, 3}, {3, 3, 2, 2}},
        {"S(0),S(0)", {0, 2, 3, 4}, {2, 1, 1, 1}},
        {"S(0,order=1),S(0)", {0, 3, 2, 4}, {2, 1, 1, 1}},
        {"S(0,lengths=1+0+4+0),S(0)", {0, 1, 1, 5}, {1, 0, 4, 0}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_tensor *x = counting(grid(), MTEN_SHAPE(5, 2), cases[i].placements, 0);
        mten_box boxes[2];
        int asked =
            (rank + i) % 4; /* each rank asks about another, which a collective call could not answer */
        expect_ok(mten_tensor_box(x, asked, &boxes[0]));
        expect_ok(mten_mesh_box(grid(), MTEN_SHAPE(5, 2), placed(cases[i].placements), asked, &boxes[1]));
        for (int way = 0; way < 2; way++) {
            assert_int_equal(boxes[way].start[0], cases[i].start[asked]);
            expect_shape(boxes[way].shape, MTEN_SHAPE(cases[i].length[asked], 2));
        }
    }
}

static void a_bad_mesh_names_its_cause(void **state) {
    (void)state;
    mten_box box;
    expect_refusal(!mten_mesh_create(context, MTEN_SHAPE(ranks + 1), NULL), "ranks, but the job has");
    expect_refusal(!mten_mesh_create(context, MTEN_SHAPE(1 << 20, 1 << 20), NULL), "overflow");
    expect_refusal(!mten_mesh_create(context, MTEN_SHAPE_0D, NULL), "1 to 8 axes");
    expect_refusal(!mten_mesh_create(context, MTEN_SHAPE(1), &(mten_mesh_options){0}), "size is 0");
    expect_refusal(!mten_mesh_parse(context, "a=1,a=1"), "duplicate name");
    expect_refusal(!mten_mesh_parse(context, NULL), "mesh_parse");
    expect_refusal(!mesh_of_ranks(MTEN_SHAPE(1), 1, &ranks), "out of range");
    expect_refusal(!mesh_of_ranks(MTEN_SHAPE(1), 1, NULL), "the list of ranks is NULL");
    expect_refusal(!mten_mesh_sub(line, MTEN_DIMS(1), 0), "axis 1 is out of range");
    expect_refusal(!mten_mesh_sub(line, MTEN_DIMS(0), ranks), "is not in the mesh");
    expect_refusal(mten_mesh_box(line, MTEN_SHAPE(4), placed("R"), ranks, &box), "there is no rank");
    expect_refusal(mten_mesh_box(line, MTEN_SHAPE(4), placed("S(1)"), 0, &box), "dim 1 is out of range");
    expect_refusal(mten_tensor_box(VECTOR(1), 0, NULL), "the place for the box is NULL");
    expect_refusal(!mten_add(VECTOR(1), counting(grid(), MTEN_SHAPE(1), "R,R", 0)), "different meshes");
}

static void placements_go_to_text_and_back(void **state) {
    (void)state;
    static const char whole[] = "S(1,order=1),R,P(max),S(-1,lengths=3+0+2),S(0)";
    mten_placements built = MTEN_PLACE(mten_shard_ordered(1, 1), mten_replicate(), mten_partial(MTEN_MAX),
                                       mten_shard_lengths(-1, 3, (const int64_t[]){3, 0, 2}), mten_shard(0));
    char text[64];
    assert_int_equal(mten_placements_format(built, text, sizeof text), strlen(whole));
    assert_string_equal(text, whole);
    mten_placements_format(placed(whole), text, sizeof text);
    assert_string_equal(text, whole);
    assert_int_equal(mten_placements_format(built, text, 4), strlen(whole));
    assert_string_equal(text, "S(1");
    assert_int_equal(mten_placements_format(built, NULL, 0), strlen(whole));
    expect_refusal(mten_placements_parse(context, "S(0),Q", &built), "at \"Q\"");
    expect_refusal(mten_placements_parse(context, NULL, &built), "NULL");
    expect_placements(counting(line, MTEN_SHAPE(2, 3), "S(-1)", 0), "S(1)");
}

static void a_tensor_draws_its_layout(void **state) {
    (void)state;
    char picture[2048] = "";
    FILE *file = fmemopen(picture, sizeof picture, "w");
    require(file);
    expect_ok(mten_tensor_draw(counting(line, MTEN_SHAPE(2L * ranks, 3), "S(0)", 0), file));
    fclose(file);
    assert_contains(picture, ",3] S(0)\n");
    assert_contains(picture, "rank 0");
    assert_contains(picture, "[2,3]");
    expect_refusal(mten_tensor_draw(VECTOR(1), NULL), "the file is NULL");
}

int test_meshes(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_mesh_tells_its_axes_and_ranks),        SCOPED_TEST(equal_meshes_are_one_handle),
        SCOPED_TEST(only_the_listed_ranks_hold_data),        SCOPED_TEST(a_sub_mesh_passes_through_its_rank),
        SCOPED_TEST(any_ranks_box_is_known_with_no_traffic), SCOPED_TEST(a_bad_mesh_names_its_cause),
        SCOPED_TEST(placements_go_to_text_and_back),         SCOPED_TEST(a_tensor_draws_its_layout),
    };
    return RUN_SUITE(tests);
}
