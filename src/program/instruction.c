/* Parses a line of a program. An op's keys come from the tables of ops and attributes, so only the few
 * instructions that are not ops are listed here. */
#include "program/instruction.h"

#include "base/util.h"
#include "io/json.h"
#include "program/field.h"
#include "program/rows.h"

#include <meshten/custom.h>

#include <string.h>

enum { MAX_OWN_KEYS = 3, MAX_KEYS = 3 + ATTRIBUTE_COUNT + MAX_OWN_KEYS };
_Static_assert((int)MAX_OWN_KEYS >= (int)OP_MAX_NAMED, "an op's named operands are its own keys");

/* A key that is not in the table of attributes. It is read after those, and after "in". */
struct own_key {
    const char *name;
    mten_status (*read)(const json_t *json, struct instruction *instruction, struct error *error);
    bool optional;
};

/* What a line with some "op" may hold. */
struct grammar {
    const char *name;
    enum instruction_kind kind;
    int least, most; /* items of "in" */
    enum { OUT_NONE, OUT_ONE, OUT_ANY } out;
    unsigned attributes, optional;
    struct own_key own[MAX_OWN_KEYS];
};

static mten_status read_version(const json_t *json, struct instruction *instruction, struct error *error) {
    (void)instruction;
    int64_t version = 0;
    TRY(field_int(json, &version, error));
    if (version == PROGRAM_VERSION) return MTEN_OK;
    return FAIL_ARGUMENT(error, "this release reads version %d, not %lld", PROGRAM_VERSION,
                         (long long)version);
}

static mten_status read_axis_names(const json_t *json, struct instruction *instruction, struct error *error) {
    int count = 0, axes = instruction->attributes.shape.ndim;
    const char **names = NULL;
    TRY(field_names(json, &instruction->storage, &count, &names, error));
    if (count != axes) return FAIL_ARGUMENT(error, "expected %d, one for each axis, not %d", axes, count);
    instruction->mesh_options.names = names;
    return MTEN_OK;
}

static mten_status read_ranks(const json_t *json, struct instruction *instruction, struct error *error) {
    mten_mesh_options *options = &instruction->mesh_options;
    TRY(field_ints(json, &instruction->storage, &options->rank_count, &options->ranks, error));
    return options->rank_count ? MTEN_OK : FAIL_ARGUMENT(error, "the list is empty");
}

static mten_status read_device(const json_t *json, struct instruction *instruction, struct error *error) {
    return field_device(json, &instruction->mesh_options.device, error);
}

static mten_status read_whole(const json_t *json, struct instruction *instruction, struct error *error) {
    instruction->parts = arena_take(&instruction->storage, 1, sizeof *instruction->parts);
    if (!instruction->parts) return FAIL_MEMORY(error);
    instruction->part_count = 1;
    return field_data(json, instruction->attributes.dtype, &instruction->storage, instruction->parts, error);
}

static mten_status read_parts(const json_t *json, struct instruction *instruction, struct error *error) {
    struct arena *arena = &instruction->storage;
    void *room = NULL;
    TRY(field_list(json, sizeof *instruction->parts, 0, arena, &instruction->part_count, &room, error));
    instruction->parts = room;
    for (int position = 0; position < instruction->part_count; position++) {
        mten_status status = field_data(json_array_get(json, (size_t)position), instruction->attributes.dtype,
                                        arena, &instruction->parts[position], error);
        if (status == MTEN_OK) continue;
        error_prefix(error, "position %d", position);
        return status;
    }
    return MTEN_OK;
}

static mten_status read_requires_grad(const json_t *json, struct instruction *instruction,
                                      struct error *error) {
    return field_bool(json, &instruction->requires_grad, error);
}

static mten_status read_path(const json_t *json, struct instruction *instruction, struct error *error) {
    return field_name(json, &instruction->storage, &instruction->path, error);
}

static mten_status read_stored_name(const json_t *json, struct instruction *instruction,
                                    struct error *error) {
    return field_name(json, &instruction->storage, &instruction->stored_name, error);
}

static mten_status read_cast(const json_t *json, struct instruction *instruction, struct error *error) {
    return field_bool(json, &instruction->cast, error);
}

static mten_status read_locals(const json_t *json, struct instruction *instruction, struct error *error) {
    return field_bool(json, &instruction->locals, error);
}

static mten_status read_enabled(const json_t *json, struct instruction *instruction, struct error *error) {
    return field_bool(json, &instruction->enabled, error);
}

static mten_status read_custom_name(const json_t *json, struct instruction *instruction,
                                    struct error *error) {
    return field_name(json, &instruction->storage, &instruction->custom_name, error);
}

static mten_status read_named_operand(const json_t *json, struct instruction *instruction,
                                      struct error *error) {
    return field_scalar(json, &instruction->inputs[instruction->input_count++].scalar, error);
}

static const struct grammar own_grammars[] = {
    {"version", INSTRUCTION_NOTHING, .own = {{"value", read_version, false}}},
    {"mesh", INSTRUCTION_MESH, .out = OUT_ONE, .attributes = HAS_SHAPE,
     .own = {{"names", read_axis_names, true}, {"ranks", read_ranks, true}, {"device", read_device, true}}},
    {"tensor", INSTRUCTION_TENSOR, .out = OUT_ONE, .attributes = HAS_NEW_TENSOR,
     .own = {{"data", read_whole, false}, {"requires_grad", read_requires_grad, true}}},
    {"from_local", INSTRUCTION_FROM_LOCAL, .out = OUT_ONE, .attributes = HAS_NEW_TENSOR,
     .own = {{"locals", read_parts, false}, {"requires_grad", read_requires_grad, true}}},
    {"save", INSTRUCTION_SAVE, .most = OP_ANY_COUNT, .own = {{"path", read_path, false}}},
    {"load", INSTRUCTION_LOAD, .out = OUT_ONE, .attributes = HAS_MESH | HAS_DTYPE | HAS_PLACEMENTS,
     .optional = HAS_DTYPE,
     .own = {{"path", read_path, false}, {"name", read_stored_name, true}, {"cast", read_cast, true}}},
    {"print", INSTRUCTION_PRINT, .least = 1, .most = 1, .own = {{"locals", read_locals, true}}},
    {"custom", INSTRUCTION_CUSTOM, .most = MTEN_MAX_ARGUMENTS, .out = OUT_ANY,
     .own = {{"name", read_custom_name, false}}},
    {"sync", INSTRUCTION_SYNC, .out = OUT_NONE},
    {"evaluate", INSTRUCTION_EVALUATE, .most = OP_ANY_COUNT},
    {"set_lazy", INSTRUCTION_SET_LAZY, .own = {{"enabled", read_enabled, false}}},
    {"set_strict", INSTRUCTION_SET_STRICT, .own = {{"enabled", read_enabled, false}}},
    {"resume", INSTRUCTION_RESUME, .out = OUT_NONE},
    {"free", INSTRUCTION_FREE, .most = OP_ANY_COUNT},
};

static struct grammar op_grammar(const struct op *op, bool in_place) {
    struct grammar grammar = {.kind = INSTRUCTION_OP,
                              .least = op->least,
                              .most = op->most,
                              .out = in_place || op->form == FORM_COMMAND ? OUT_NONE : OUT_ANY,
                              .attributes = op->attributes,
                              .optional = op->optional};
    for (int i = 0; i < OP_MAX_NAMED && op->named[i]; i++) {
        grammar.own[i] = (struct own_key){op->named[i], read_named_operand, false};
        grammar.least--;
        if (grammar.most != OP_ANY_COUNT) grammar.most--;
    }
    return grammar;
}

static mten_status find_grammar(const char *name, struct instruction *instruction, struct grammar *grammar,
                                struct error *error) {
    struct word word = field_word(name);
    for (int i = 0; i < COUNT_OF(own_grammars); i++) {
        *grammar = own_grammars[i];
        if (strcmp(word.text, grammar->name) == 0) return MTEN_OK;
    }
    instruction->op = row_find(word.text, &instruction->in_place);
    if (!instruction->op) return FAIL_ARGUMENT(error, "there is no op \"%.100s\"", name);
    *grammar = op_grammar(instruction->op, instruction->in_place);
    return MTEN_OK;
}

static int list_keys(const struct grammar *grammar, const char **keys) {
    int count = 0;
    keys[count++] = "op";
    if (grammar->most > 0) keys[count++] = "in";
    if (grammar->out != OUT_NONE) keys[count++] = "out";
    for (int i = 0; i < ATTRIBUTE_COUNT; i++)
        if (has_bit(grammar->attributes, i)) keys[count++] = attribute_table[i].name;
    for (int i = 0; i < MAX_OWN_KEYS && grammar->own[i].name; i++)
        keys[count++] = grammar->own[i].name;
    return count;
}

static mten_status refuse_key(const char *key, const char *const *keys, int count, struct error *error) {
    struct text known = {0};
    for (int i = 0; i < count; i++)
        text_add(&known, "%s%s", i ? ", " : "", keys[i]);
    error_set(error, MTEN_ERROR_ARGUMENT, "unknown key \"%.100s\"; the keys are %s", key,
              text_string(&known));
    text_free(&known);
    return MTEN_ERROR_ARGUMENT;
}

/* Comes first, so that a misspelt key is reported as such and not as a missing one. */
static mten_status check_keys(json_t *line, const struct grammar *grammar, struct error *error) {
    const char *keys[MAX_KEYS], *key;
    int count = list_keys(grammar, keys);
    json_t *value;
    json_object_foreach(line, key, value) {
        bool known = strcmp(key, "in") == 0; /* an empty list is harmless, and another is counted later */
        for (int i = 0; i < count && !known; i++)
            known = strcmp(key, keys[i]) == 0;
        if (!known) return refuse_key(key, keys, count, error);
    }
    return MTEN_OK;
}

static mten_status check_input_count(const struct grammar *grammar, int count, struct error *error) {
    if (count >= grammar->least && count <= grammar->most) return MTEN_OK;
    int limit = count < grammar->least ? grammar->least : grammar->most;
    const char *bound = grammar->least == grammar->most ? "" : count < limit ? "at least " : "at most ";
    return FAIL_ARGUMENT(error, "expected %s%d input%s, not %d", bound, limit, limit == 1 ? "" : "s", count);
}

/* Leaves room for the named operands. `json` is NULL if the key is left out. */
static mten_status read_inputs(const json_t *json, const struct grammar *grammar,
                               struct instruction *instruction, struct error *error) {
    struct arena *arena = &instruction->storage;
    size_t item_bytes = sizeof *instruction->inputs;
    void *room = json ? NULL : arena_take(arena, OP_MAX_NAMED, item_bytes);
    if (json) TRY(field_list(json, item_bytes, OP_MAX_NAMED, arena, &instruction->input_count, &room, error));
    if (!room) return FAIL_MEMORY(error);
    instruction->inputs = room;
    for (int i = 0; i < instruction->input_count; i++) {
        const json_t *item = json_array_get(json, (size_t)i);
        if (grammar->kind == INSTRUCTION_OP)
            TRY(field_input(item, arena, &instruction->inputs[i], error));
        else if (grammar->kind == INSTRUCTION_CUSTOM && json_is_object(item))
            TRY(field_plain(item, arena, &instruction->inputs[i], error));
        else
            TRY(field_name(item, arena, &instruction->inputs[i].name, error));
    }
    return check_input_count(grammar, instruction->input_count, error);
}

static mten_status read_output(const json_t *json, struct instruction *instruction, struct error *error) {
    instruction->outputs = arena_take(&instruction->storage, 1, sizeof *instruction->outputs);
    if (!instruction->outputs) return FAIL_MEMORY(error);
    instruction->output_count = 1;
    return field_name(json, &instruction->storage, instruction->outputs, error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static mten_status read_outputs(const json_t *json, struct instruction *instruction, struct error *error) {
    if (!json_is_array(json)) return read_output(json, instruction, error);
    TRY(field_names(json, &instruction->storage, &instruction->output_count, &instruction->outputs, error));
    size_t count = (size_t)instruction->output_count;
    const char **sorted = (const char **)arena_take(&instruction->storage, count, sizeof *sorted);
    if (!sorted) return FAIL_MEMORY(error);
    memcpy((void *)sorted, (const void *)instruction->outputs, count * sizeof *sorted);
    qsort((void *)sorted, count, sizeof *sorted, compare_names);
    for (size_t i = 1; i < count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            return FAIL_ARGUMENT(error, "\"%.100s\" is listed twice", sorted[i]);
    return MTEN_OK;
}

static mten_status under_key(const char *key, mten_status status, struct error *error) {
    if (status != MTEN_OK) error_prefix(error, "\"%s\"", key);
    return status;
}

static mten_status missing(const char *key, bool optional, struct error *error) {
    return optional ? MTEN_OK : FAIL_ARGUMENT(error, "\"%s\" is missing", key);
}

static mten_status read_own_key(const json_t *line, const struct own_key *key,
                                struct instruction *instruction, struct error *error) {
    const json_t *json = json_object_get(line, key->name);
    if (!json) return missing(key->name, key->optional, error);
    return under_key(key->name, key->read(json, instruction, error), error);
}

static mten_status read_keys(json_t *line, const struct grammar *grammar, struct instruction *instruction,
                             struct error *error) {
    TRY(check_keys(line, grammar, error));
    TRY(under_key("in", read_inputs(json_object_get(line, "in"), grammar, instruction, error), error));
    const struct own_key out = {"out", grammar->out == OUT_ANY ? read_outputs : read_output, false};
    if (grammar->out != OUT_NONE) TRY(read_own_key(line, &out, instruction, error));
    for (int i = 0; i < ATTRIBUTE_COUNT; i++) {
        if (!has_bit(grammar->attributes, i)) continue;
        const struct attribute *attribute = &attribute_table[i];
        const json_t *json = json_object_get(line, attribute->name);
        TRY(json ? under_key(attribute->name, field_attribute(json, attribute, instruction, error), error)
                 : missing(attribute->name, has_bit(grammar->optional, i), error));
    }
    for (int i = 0; i < MAX_OWN_KEYS && grammar->own[i].name; i++)
        TRY(read_own_key(line, &grammar->own[i], instruction, error));
    return MTEN_OK;
}

static mten_status read_line(json_t *line, struct instruction *instruction, struct error *error) {
    const char *name = json_string_value(json_object_get(line, "op"));
    if (!name) return FAIL_ARGUMENT(error, "a line must be a JSON object whose \"op\" is a string");
    struct grammar grammar;
    TRY(find_grammar(name, instruction, &grammar, error));
    instruction->kind = grammar.kind;
    mten_status status = read_keys(line, &grammar, instruction, error);
    if (status != MTEN_OK) error_prefix(error, "%s", name);
    return status;
}

/* Gives the keys of `line` to the empty object `folded`, as words. */
static mten_status fold_keys(json_t *line, json_t *folded, struct error *error) {
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value) {
        struct word word = field_word(key);
        const char *name = *word.text ? word.text : key;
        if (json_object_get(folded, name)) return FAIL_ARGUMENT(error, "\"%s\" is given twice", name);
        if (json_object_set_nocheck(folded, name, value) != 0) return FAIL_MEMORY(error);
    }
    return MTEN_OK;
}

bool instruction_is_blank(const char *line, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (line[i] != ' ' && line[i] != '\t' && line[i] != '\r') return false;
    return true;
}

mten_status instruction_parse(const char *line, size_t bytes, struct instruction *instruction,
                              struct error *error) {
    *instruction = (struct instruction){.attributes = attributes_default(),
                                        .mesh_options = {.size = sizeof(mten_mesh_options)}};
    if (bytes > INT_MAX)
        return FAIL_ARGUMENT(error,
                             "the line has %zu bytes, over the limit of %d; load large tensors from files",
                             bytes, INT_MAX);
    if (instruction_is_blank(line, bytes)) return MTEN_OK;
    json_error_t fault;
    json_t *json;
    TRY(io_json_load(line, (int64_t)bytes, &json, &fault, error));
    if (!json) return FAIL_ARGUMENT(error, "invalid JSON at column %d: %s", fault.column, fault.text);
    json_t *folded = json_object();
    mten_status status = folded ? fold_keys(json, folded, error) : FAIL_MEMORY(error);
    if (status == MTEN_OK) status = read_line(folded, instruction, error);
    json_decref(folded);
    json_decref(json);
    return status;
}

void instruction_free(struct instruction *instruction) {
    arena_free(&instruction->storage);
}
