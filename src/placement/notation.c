/* Reading and writing the text form of placements. */
#include "placement/notation.h"

#include "base/util.h"
#include "mesh/scan.h"

#include <inttypes.h>
#include <limits.h>

static const char *const reduce_names[] = {
    [MTEN_SUM] = "sum", [MTEN_AVG] = "avg", [MTEN_MAX] = "max", [MTEN_MIN] = "min", [MTEN_PROD] = "prod"};

const char *placement_reduce_name(mten_reduce reduce) {
    return (unsigned)reduce <= MTEN_PROD ? reduce_names[reduce] : "unknown";
}

static mten_status expect(const char **cursor, char wanted, struct error *error) {
    const char quoted[] = {'"', wanted, '"', '\0'};
    return scan_char(cursor, wanted) ? MTEN_OK : scan_expected(*cursor, quoted, error);
}

static mten_status parse_int(const char **cursor, const char *what, int *value, struct error *error) {
    int64_t wide = 0;
    TRY(scan_integer(cursor, what, INT_MIN, INT_MAX, &wide, error));
    *value = (int)wide;
    return MTEN_OK;
}

static mten_status parse_lengths(const char **cursor, struct arena *arena, mten_placement *placement,
                                 struct error *error) {
    size_t most = 1;
    for (const char *c = *cursor; *c && *c != ')'; c++)
        most += *c == '+';
    if (most > INT_MAX) return FAIL_ARGUMENT(error, "the list of lengths has over %d entries", INT_MAX);
    int64_t *lengths = arena_take(arena, most, sizeof *lengths);
    if (!lengths) return FAIL_MEMORY(error);
    placement->lengths = lengths;
    do
        TRY(scan_integer(cursor, "a length", INT64_MIN, INT64_MAX, &lengths[placement->length_count++],
                         error));
    while (scan_char(cursor, '+'));
    return MTEN_OK;
}

static mten_status parse_shard(const char **cursor, struct arena *arena, mten_placement *placement,
                               struct error *error) {
    placement->kind = MTEN_SHARD;
    TRY(expect(cursor, '(', error));
    if (scan_word(cursor, "dim")) TRY(expect(cursor, '=', error));
    TRY(parse_int(cursor, "a dim", &placement->dim, error));
    bool has_order = false;
    while (scan_char(cursor, ',')) {
        bool is_order = scan_word(cursor, "order");
        if (!is_order && !scan_word(cursor, "lengths"))
            return scan_expected(*cursor, "\"order\" or \"lengths\"", error);
        if (is_order ? has_order : placement->lengths != NULL)
            return FAIL_ARGUMENT(error, "\"%s\" is given twice", is_order ? "order" : "lengths");
        has_order |= is_order;
        TRY(expect(cursor, '=', error));
        TRY(is_order ? parse_int(cursor, "an order", &placement->order, error)
                     : parse_lengths(cursor, arena, placement, error));
    }
    return expect(cursor, ')', error);
}

static mten_status parse_partial(const char **cursor, mten_placement *placement, struct error *error) {
    placement->kind = MTEN_PARTIAL;
    if (!scan_char(cursor, '(') || scan_char(cursor, ')')) return MTEN_OK;
    /* Python source has Partial("sum") and Partial(reduce_op='sum'). */
    if (scan_word(cursor, "reduce_op")) TRY(expect(cursor, '=', error));
    char quote = '\0';
    if (scan_char(cursor, '"'))
        quote = '"';
    else if (scan_char(cursor, '\''))
        quote = '\'';
    for (int reduce = 0; reduce < COUNT_OF(reduce_names); reduce++) {
        if (!scan_word(cursor, reduce_names[reduce])) continue;
        placement->reduce = (mten_reduce)reduce;
        if (quote) TRY(expect(cursor, quote, error));
        return expect(cursor, ')', error);
    }
    return scan_expected(*cursor, "sum, avg, max, min or prod", error);
}

static mten_status parse_placement(const char **cursor, struct arena *arena, mten_placement *placement,
                                   struct error *error) {
    if (scan_word(cursor, "S") || scan_word(cursor, "Shard"))
        return parse_shard(cursor, arena, placement, error);
    if (scan_word(cursor, "P") || scan_word(cursor, "Partial"))
        return parse_partial(cursor, placement, error);
    if (scan_word(cursor, "R") || scan_word(cursor, "Replicate"))
        return scan_char(cursor, '(') ? expect(cursor, ')', error) : MTEN_OK;
    return scan_expected(*cursor, "R, S(dim) or P(reduction)", error);
}

static mten_status parse_list(const char *cursor, struct arena *arena, mten_placements *placements,
                              struct error *error) {
    *placements = (mten_placements){0};
    /* Python prints "[R, R]", "(R, R)" and "(R,)". */
    char closer = '\0';
    if (scan_char(&cursor, '['))
        closer = ']';
    else if (scan_char(&cursor, '('))
        closer = ')';
    do {
        if (closer && placements->count > 0 && scan_char(&(const char *){cursor}, closer)) break;
        if (placements->count == MTEN_MAX_AXES)
            return FAIL_ARGUMENT(error, "a mesh has at most %d axes", MTEN_MAX_AXES);
        TRY(parse_placement(&cursor, arena, &placements->axis[placements->count++], error));
    } while (scan_char(&cursor, ','));
    if (closer) TRY(expect(&cursor, closer, error));
    return scan_at_end(&cursor) ? MTEN_OK : scan_expected(cursor, "\",\"", error);
}

mten_status placements_parse(const char *text, struct arena *arena, mten_placements *placements,
                             struct error *error) {
    if (!text) return FAIL_ARGUMENT(error, "the text of the placements is NULL");
    mten_status status = parse_list(text, arena, placements, error);
    if (status != MTEN_OK) error_prefix(error, "placements \"%.100s\"", text);
    return status;
}

static void write_shard(const mten_placement *placement, struct text *text) {
    text_add(text, "S(%d", placement->dim);
    if (placement->order != 0) text_add(text, ",order=%d", placement->order);
    for (int piece = 0; placement->lengths && piece < placement->length_count; piece++)
        text_add(text, "%s%" PRId64, piece ? "+" : ",lengths=", placement->lengths[piece]);
    text_add(text, ")");
}

void placements_write(const mten_placements *placements, struct text *text) {
    for (int axis = 0; axis < placements->count && axis < MTEN_MAX_AXES; axis++) {
        const mten_placement *placement = &placements->axis[axis];
        if (axis > 0) text_add(text, ",");
        switch (placement->kind) {
        case MTEN_REPLICATE: text_add(text, "R"); break;
        case MTEN_SHARD: write_shard(placement, text); break;
        case MTEN_PARTIAL: text_add(text, "P(%s)", placement_reduce_name(placement->reduce)); break;
        default: text_add(text, "unknown");
        }
    }
}

void layout_write(const struct layout *layout, struct text *text) {
    struct arena arena = {0};
    struct error error;
    mten_placements placements;
    if (layout_placements(layout, &arena, &placements, &error) == MTEN_OK)
        placements_write(&placements, text);
    else
        text->failed = true;
    arena_free(&arena);
}
