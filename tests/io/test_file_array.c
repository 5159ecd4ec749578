/* Random boxes of random arrays in a file, against a plain loop over the elements. */
#include "support/test.h"

#include "io/file_array.h"

#include <stdio.h>
#include <unistd.h>

enum { OFFSET = 13, TRIALS = 300 };

static struct error error;

/* Some have rows that are more than a page apart, and more of them than one read takes. */
static void draw(uint64_t *seed, mten_shape *shape, mten_box *box) {
    bool large = random_between(seed, 0, 19) == 0;
    *shape = (mten_shape){.ndim = large ? 2 : random_between(seed, 0, 4)};
    *box = (mten_box){.shape.ndim = shape->ndim};
    for (int dim = 0; dim < shape->ndim; dim++) {
        int length = large ? random_between(seed, 50, dim ? 2500 : 100) : random_between(seed, 1, 6);
        bool whole = random_between(seed, 0, 2) == 0;
        int start = whole ? 0 : random_between(seed, 0, length - 1);
        shape->length[dim] = length;
        box->start[dim] = start;
        box->shape.length[dim] = whole ? length : random_between(seed, 0, length - start);
    }
}

/* Where in the array the box's element `index` lies. */
static int64_t place_of(const struct file_array *array, const mten_box *box, int64_t index) {
    int64_t at[MTEN_MAX_DIMS] = {0}, place = 0;
    int ndim = array->shape.ndim;
    for (int dim = ndim - 1; dim >= 0; index /= box->shape.length[dim--])
        at[dim] = box->start[dim] + index % box->shape.length[dim];
    for (int i = 0; i < ndim; i++) {
        int dim = array->column_major ? ndim - 1 - i : i;
        place = place * array->shape.length[dim] + at[dim];
    }
    return place;
}

/* `values` has room for the array. In the file, each element holds its own place. */
static void check_read(struct file_array array, const mten_box *box, uint32_t *values) {
    for (int variant = 0; variant < 4; variant++) {
        array.column_major = variant & 1;
        array.swapped = variant & 2;
        assert_int_equal(file_array_read(&array, box, values, &error), MTEN_OK);
        for (int64_t i = 0; i < shape_elements(&box->shape); i++)
            require((array.swapped ? __builtin_bswap32(values[i]) : values[i]) == place_of(&array, box, i));
    }
}

static void check_write(const struct file_array *array, const mten_box *box, uint32_t *values) {
    int64_t count = shape_elements(&array->shape), box_count = shape_elements(&box->shape);
    for (int64_t i = 0; i < box_count; i++)
        values[i] = ~(uint32_t)place_of(array, box, i);
    assert_int_equal(file_array_write(array, box, values, &error), MTEN_OK);
    assert_int_equal(file_read(array->file, OFFSET, values, 4 * count, &error), MTEN_OK);
    for (int64_t i = 0; i < box_count; i++)
        values[place_of(array, box, i)] ^= UINT32_MAX;
    for (int64_t place = 0; place < count; place++)
        require(values[place] == place);
}

static void boxes_reach_their_own_elements(void **state) {
    uint64_t seed = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct file_array array = {.file = *state, .offset = OFFSET, .dtype = MTEN_I32};
        mten_box box;
        draw(&seed, &array.shape, &box);
        int64_t count = shape_elements(&array.shape);
        uint32_t *values = calloc((size_t)count, sizeof *values);
        require(values);
        for (int64_t place = 0; place < count; place++)
            values[place] = (uint32_t)place;
        require(ftruncate(array.file->descriptor, 0) == 0); /* so that reading past the array fails */
        assert_int_equal(file_write(array.file, OFFSET, values, 4 * count, &error), MTEN_OK);
        check_read(array, &box, values);
        check_write(&array, &box, values);
        free(values);
    }
}

/* The file has a hole of 8 GiB, and ends with the box. */
static void offsets_are_wide_and_bools_are_0_or_1(void **state) {
    const struct file_array array = {
        .file = *state, .dtype = MTEN_BOOL, .shape = MTEN_SHAPE(4, INT64_C(1) << 32)};
    mten_box box = {MTEN_SHAPE(1, 3), {2, 5}};
    unsigned char flags[] = {0, 1, 200};
    assert_int_equal(file_write(array.file, (INT64_C(1) << 33) + 5, flags, 3, &error), MTEN_OK);
    assert_int_equal(file_array_read(&array, &box, flags, &error), MTEN_OK);
    assert_memory_equal(flags, "\0\1\1", 3);
    box.start[1]++;
    assert_int_equal(file_array_read(&array, &box, flags, &error), MTEN_ERROR_IO);
    assert_contains(error.message, "scratch is cut short");
}

int main(void) {
    FILE *stream = tmpfile();
    if (!stream) return 1;
    struct file file = {fileno(stream), "scratch"};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(boxes_reach_their_own_elements, &file),
        cmocka_unit_test_prestate(offsets_are_wide_and_bools_are_0_or_1, &file)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    fclose(stream);
    return failed;
}
