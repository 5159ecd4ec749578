/* Copies of boxes, combines and identity fills. */
#include "kernels/rig.h"

static const mten_dtype widths[] = {MTEN_U8, MTEN_I16, MTEN_I32, MTEN_I64};

static void fill_with_bits(struct array *array, uint64_t *random) {
    for (int64_t at = 0; at < shape_elements(&array->shape); at++)
        memcpy(array_at(array, at), &(uint64_t){random_next(random)}, (size_t)mten_dtype_bytes(array->dtype));
    array_upload(array);
}

enum { MAX_BOXES = 70 };

/* Copies in one call, checks, and destroys the arrays. */
static void check_copies(uint64_t *random, enum stream stream, struct array *to, struct array *from,
                         int count) {
    struct box_copy boxes[MAX_BOXES];
    for (int box = 0; box < count; box++) {
        fill_with_bits(&from[box], random);
        boxes[box] = (struct box_copy){to[box].shape, to[box].view, .from = from[box].view,
                                       .bypasses_cache = box % 2 == 0};
    }
    rig_check(rig.ops->copy(rig.kernels, stream, mten_dtype_bytes(to->dtype), boxes, count, &rig.error));
    for (int box = 0; box < count; box++) {
        array_download(&to[box]);
        for (int64_t at = 0; at < shape_elements(&to[box].shape); at++)
            array_expect(&to[box], at, array_get(&from[box], at));
    }
    arrays_destroy(to, count);
    arrays_destroy(from, count);
}

static void random_boxes(void **state) {
    (void)state;
    uint64_t random = 11;
    for (int round = 0; round < rig_rounds(100, 40); round++) {
        struct array to[MAX_BOXES], from[MAX_BOXES];
        int count = round < 2 ? MAX_BOXES : random_between(&random, 1, 4);
        for (int box = 0; box < count; box++) {
            mten_shape shape = random_shape(&random, count == MAX_BOXES ? 200 : 20000);
            to[box] = array_scattered(&random, widths[round % 4], shape, false);
            from[box] = array_scattered(&random, widths[round % 4], shape, true);
        }
        check_copies(&random, (enum stream)(round % STREAM_COUNT), to, from, count);
    }
}

static void transposes_of_every_width(void **state) {
    (void)state;
    uint64_t random = 12;
    static const int64_t sides[][2] = {{147, 133}, {16, 32}, {3, 500}, {500, 3}};
    for (int round = 0; round < 4 * COUNT_OF(sides); round++) {
        int64_t rows = sides[round / 4][0], columns = sides[round / 4][1];
        mten_shape shape = MTEN_SHAPE(rows, 2, columns);
        struct array to = array_create(widths[round % 4], shape, NULL, round % 3);
        struct array from = array_create(to.dtype, shape, (int64_t[]){1, rows + 1, 2 * rows + 2}, round % 2);
        check_copies(&random, STREAM_COMPUTE, &to, &from, 1);
    }
}

/* Floats have fractions and cancel, so the order, the width of the total and a second rounding all show. */
static void fill_with_terms(struct array *terms, uint64_t *random) {
    if (!dtype_is_float(terms->dtype)) {
        array_randomize(terms, random, terms->dtype == MTEN_BOOL ? 1 : 1000000000);
        return;
    }
    for (int64_t at = 0; at < shape_elements(&terms->shape); at++) {
        number term = ldexpl((int64_t)random_next(random), random_between(random, -70, -56));
        array_set(terms, at, random_between(random, 0, 99) ? term : at % 2 ? NAN : INFINITY);
    }
    array_upload(terms);
}

static number expected_total(const struct combine_call *call, const struct array *terms,
                             const struct array *own, int64_t at) {
    mten_dtype wide = call->dtype == MTEN_F32 ? MTEN_F64 : dtype_compute(call->dtype);
    number total = 0;
    for (int term = 0; term < call->term_count; term++) {
        number value =
            term == call->own_term ? array_get(own, at) : array_get(terms, term * call->elements + at);
        total = term ? reference_fold(call->reduce, wide, total, value) : value;
    }
    if (call->divisor != 1) total = reference_op(MAP_DIV, wide, total, call->divisor);
    return reference_cast(call->dtype, total);
}

static void check_combine(uint64_t *random, mten_dtype dtype, mten_reduce reduce, int term_count) {
    enum { MAX_ELEMENTS = 2200 };
    int64_t elements = random_between(random, 0, 19) ? random_between(random, 1, MAX_ELEMENTS) : 0;
    int64_t stride = elements + random_between(random, 0, 3);
    int shift = random_between(random, 0, 2);
    struct array terms = array_create(dtype, MTEN_SHAPE(term_count, elements), (int64_t[]){stride, 1}, shift);
    struct array own = array_create(dtype, MTEN_SHAPE(elements), NULL, random_between(random, 0, 1));
    struct array apart = array_create(dtype, own.shape, NULL, shift);
    fill_with_terms(&terms, random);
    fill_with_terms(&own, random);
    struct array *to = (struct array *[]){&apart, &own, &terms}[random_between(random, 0, 2)];
    int64_t divisor = reduce == MTEN_AVG && dtype_is_float(dtype) ? random_between(random, 1, 7) : 1;
    struct combine_call call = {dtype,
                                reduce,
                                divisor,
                                elements,
                                to->view.data,
                                term_count,
                                terms.view.data,
                                stride,
                                .own_term = random_between(random, -1, term_count - 1),
                                own.view.data,
                                .bypasses_cache = random_between(random, 0, 1)};
    number expected[MAX_ELEMENTS];
    for (int64_t at = 0; at < elements; at++)
        expected[at] = expected_total(&call, &terms, &own, at);
    rig_check(rig.ops->combine(rig.kernels, (enum stream)shift, &call, &rig.error));
    array_download(to);
    for (int64_t at = 0; at < elements; at++)
        array_expect(to, at, expected[at]);
    arrays_destroy((struct array[]){terms, own, apart}, 3);
}

/* On CUDA every dtype meets a sum and one other reduction. */
static void combines_in_every_dtype(void **state) {
    (void)state;
    uint64_t random = 13;
    for (mten_dtype dtype = MTEN_F64; dtype <= MTEN_BOOL; dtype++)
        for (int turn = 0; turn < rig_rounds(5, 2); turn++) {
            mten_reduce reduce = turn == 0   ? MTEN_AVG
                                 : turn == 4 ? MTEN_SUM
                                             : MTEN_MAX + (dtype + (unsigned)turn) % 3;
            for (int term_count = 1; term_count <= 5; term_count++)
                check_combine(&random, dtype, reduce, term_count);
        }
}

static void identities_in_every_dtype(void **state) {
    (void)state;
    for (mten_dtype dtype = MTEN_F64; dtype <= MTEN_BOOL; dtype++)
        for (mten_reduce reduce = MTEN_SUM; reduce <= MTEN_PROD; reduce++) {
            int64_t elements = dtype == MTEN_I8 && reduce == MTEN_AVG ? 0 : 300 + (int64_t)reduce;
            struct array array = array_create(dtype, MTEN_SHAPE(elements), NULL, (int)reduce);
            rig_check(rig.ops->fill_identity(rig.kernels, reduce % STREAM_COUNT, dtype, reduce,
                                             array.view.data, elements, &rig.error));
            array_download(&array);
            number identity = reference_identity(reduce, dtype);
            for (int64_t at = 0; at < elements; at++)
                array_expect(&array, at, identity == 0 && dtype_is_float(dtype) ? -0.0L : identity);
            array_destroy(&array);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_boxes),
        cmocka_unit_test(transposes_of_every_width),
        cmocka_unit_test(combines_in_every_dtype),
        cmocka_unit_test(identities_in_every_dtype),
    };
    return rig_run(tests, COUNT_OF(tests));
}
