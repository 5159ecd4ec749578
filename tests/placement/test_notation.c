/* The text form of placements, both ways. */
#include "base/util.h"
#include "placement/fixture.h"

static void spaces_case_and_long_words_are_read(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"S(0),R,P(sum)", "S(0),R,P(sum)"},
        {" s ( -1 ) ,\tr , p ", "S(-1),R,P(sum)"},
        {"Shard(dim=1), Replicate(), PARTIAL(Max), Partial()", "S(1),R,P(max),P(sum)"},
        {"P(avg),P(min),P(prod)", "P(avg),P(min),P(prod)"},
        {"S(0, Lengths = 3 + 0 + 2, ORDER = 1),S(0,order=0)", "S(0,order=1,lengths=3+0+2),S(0)"},
    };
    struct fixture f = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_placements placements;
        struct text text = {0};
        require(placements_parse(cases[i][0], &f.arena, &placements, &f.error) == MTEN_OK);
        placements_write(&placements, &text);
        assert_text(&text, cases[i][1]);
    }
    fixture_free(&f);
}

static void bad_text_names_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {NULL, "NULL"},
        {"", "expected R, S(dim) or P(reduction) at the end"},
        {"R,Q", "at \"Q\""},
        {"R R", "expected \",\" at \"R\""},
        {"S", "expected \"(\""},
        {"S(a)", "expected a dim at \"a)\""},
        {"S(0", "expected \")\" at the end"},
        {"S(4294967296)", "4294967296 is out of range for a dim"},
        {"S(0,size=2)", "expected \"order\" or \"lengths\""},
        {"S(0,order=1,order=2)", "\"order\" is given twice"},
        {"S(0,lengths=1,lengths=1)", "\"lengths\" is given twice"},
        {"S(0,lengths=1+)", "expected a length"},
        {"P(mean)", "expected sum, avg, max, min or prod"},
        {"R,R,R,R,R,R,R,R,R", "at most 8 axes"},
    };
    struct fixture f = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        mten_placements placements;
        require(placements_parse(cases[i][0], &f.arena, &placements, &f.error) == MTEN_ERROR_ARGUMENT);
        assert_contains(f.error.message, cases[i][1]);
    }
    fixture_free(&f);
}

static void any_field_values_can_be_written(void **state) {
    (void)state;
    mten_placements placements = MTEN_PLACE(mten_partial((mten_reduce)-1), mten_shard_lengths(-9, 4, NULL));
    placements.axis[2].kind = (mten_placement_kind)77;
    placements.count = 1000;
    struct text text = {0};
    placements_write(&placements, &text);
    assert_text(&text, "P(unknown),S(-9),unknown,R,R,R,R,R");
}

/* With a byte changed, the text is refused with a message, or else what it means can be written and read. */
static void check_typo(struct fixture *f, struct text *text, uint64_t *seed) {
    static const char typos[] = "SRP(),=+-09 x\xff";
    text->data[random_between(seed, 0, (int)text->length - 1)] =
        typos[random_between(seed, 0, sizeof typos - 1)];
    mten_placements placements;
    if (placements_parse(text->data, &f->arena, &placements, &f->error) != MTEN_OK) {
        assert_contains(f->error.message, text->data);
        return;
    }
    struct text again = {0};
    placements_write(&placements, &again);
    assert_int_equal(placements_parse(text_string(&again), &f->arena, &placements, &f->error), MTEN_OK);
    text_free(&again);
}

static void a_layout_reads_back_from_its_text(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < 3000; round++) {
        struct fixture f;
        random_world(&f, &seed);
        const struct mesh *mesh = random_mesh(&f, &seed);
        struct layout layout = random_layout(&f, mesh, random_shape(&seed), true, &seed);
        struct text text = {0};
        layout_write(&layout, &text);
        struct layout read = fixture_layout(&f, mesh, layout.shape, text_string(&text));
        assert_true(layout_equal(&layout, &read));
        check_typo(&f, &text, &seed);
        text_free(&text);
        fixture_free(&f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spaces_case_and_long_words_are_read),
        cmocka_unit_test(bad_text_names_its_cause),
        cmocka_unit_test(any_field_values_can_be_written),
        cmocka_unit_test(a_layout_reads_back_from_its_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
