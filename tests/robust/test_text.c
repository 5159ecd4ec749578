/* Programs, meshes, placements and settings as people type them; the limits; and names that must stay text.
 */
#include "robust/scratch.h"
#include "support/harness.h"

#include "base/text.h"
#include "base/util.h"
#include "program/instruction.h"
#include "program/program.h"

#include <jansson.h>
#include <limits.h>

static char output[8192];

static FILE *open_output(void) {
    FILE *file = fmemopen(output, sizeof output, "w");
    require(file);
    return file;
}

/* The lines have ' for ". */
static mten_status run(const char *lines) {
    char *text = strdup(lines);
    require(text);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    FILE *file = open_output();
    mten_status status = program_run_text(context, "p", text, strlen(text), file);
    assert_int_equal(fclose(file), 0);
    free(text);
    return status;
}

#define MESH "{'op':'mesh','out':'m','shape':[1]}"
#define TENSOR(dtype, data)                                                                                  \
    "{'op':'tensor','out':'a','mesh':'m','dtype':'" dtype "','shape':[2],'placements':'S(0)','data':[" data  \
    "]}"
#define PRINT "{'op':'print','in':['a']}"
#define GOOD TENSOR("f32", "1.5,'inf'")

static void programs_as_typed(void **state) {
    (void)state;
    static const char *const programs[] = {
        MESH "\n" GOOD "\n" PRINT "\n",
        MESH "\n" GOOD "\n" PRINT,
        "\xef\xbb\xbf" MESH "\r\n" GOOD "\r\n" PRINT "\r\n",
        "\n \t\r\n  " MESH " \n\n\t" GOOD "\n" PRINT "\n\n",
        "{ 'shape' : [ 1 ] , 'out' : 'm' , 'op' : 'mesh' }\n" GOOD "\n" PRINT,
        "{'Op':'MESH','OUT':'m','Shape':[1.0],'device':' CPU '}\n" TENSOR("F32 ", "15e-1,'Inf'") "\n" PRINT,
        MESH "\n" GOOD "\n{'op':'Mul_','in':['a',1]}\n" PRINT};
    for (int i = 0; i < COUNT_OF(programs); i++) {
        expect_ok(run(programs[i]));
        assert_string_equal(
            output,
            "{\"program\":\"p\",\"name\":\"a\",\"dtype\":\"f32\",\"shape\":[2],\"data\":[1.5,\"inf\"]}\n");
    }
    assert_int_equal(run(MESH "\n" GOOD "\n{'op':'ad'}\n\r\n{'op':'resume'}\n" PRINT), MTEN_ERROR_ARGUMENT);
    assert_contains(output, "[1.5,\"inf\"]");
}

static void mistakes_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{'op':'Matmull'}", "no op \"Matmull\""},
        {"{'op':'sum','in':['a'],'out':'b','keepdims':true}", "unknown key \"keepdims\""},
        {"{'op':'sync','OP':'sync'}", "\"op\" is given twice"},
        {"{'op':'print','in':['A']}", "\"A\""},
        {"{'op':'mesh','out':'m','shape':[1.5]}", "not 1.5"},
        {"{'op':'mesh','out':'m','shape':[9007199254740993.0]}", "expected an integer"},
        {"{'op':'split','in':['a'],'out':['b','c','b'],'dim':0,'lengths':[1,1,0]}", "\"b\" is listed twice"},
        {TENSOR("float", "1,2"), "not \"float\""},
        {TENSOR("u8", "1,256"), "256"},
        {TENSOR("u8", "-1,0"), "-1"},
        {TENSOR("i32", "1,2.5"), "2.5"},
        {TENSOR("i32", "1,'nan'"), "nan"},
        {TENSOR("bool", "1,2"), "element 1"},
        {TENSOR("f16", "1,70000"), "70000"},
        {TENSOR("f32", "1,1e39"), "element 1"},
        {TENSOR("i64", "1,9223372036854775808"), "too big"},
        {TENSOR("f64", "1,1e400"), "overflow"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[512];
        snprintf(text, sizeof text, MESH "\n" GOOD "\n%s", cases[i][0]);
        expect_refusal(run(text) != MTEN_OK, cases[i][1]);
        assert_contains(output, "\"line\":3");
    }
}

static void placements_and_meshes_as_typed(void **state) {
    (void)state;
    static const char *const texts[] = {" s ( 0 ) , p \r\n",
                                        "Shard(0), Partial(SUM)",
                                        "[Shard(0), Partial()]",
                                        "(Shard(dim=0), Partial(sum))",
                                        "[Shard(0), Partial(\"sum\")]",
                                        "[Shard(0), Partial(reduce_op='sum')]",
                                        "(S(0), P,)",
                                        "\xef\xbb\xbfS(0),\xc2\xa0P"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        mten_placements_format(placed(texts[i]), output, sizeof output);
        assert_string_equal(output, "S(0),P(sum)");
    }
    static const char *const wrong[] = {"[S(0)", "S(0)]", "(S(0)]", "[]", "S(0),", "[S(0),,]"};
    for (int i = 0; i < COUNT_OF(wrong); i++)
        expect_refusal(mten_placements_parse(context, wrong[i], &(mten_placements){0}) != MTEN_OK,
                       "expected");
    mten_mesh *mesh = mten_mesh_parse(context, "dp=1,tp=1");
    assert_non_null(mesh);
    assert_ptr_equal(mten_mesh_parse(context, " dp = 1 , tp = -1\r\n"), mesh);
    assert_ptr_equal(mten_mesh_parse(context, "\xef\xbb\xbf"
                                              "dp\xc2\xa0=1,\xc2\xa0tp=1"),
                     mesh);
}

static void expect_bad_setting(const char *name, const char *value, const char *cause) {
    require(setenv(name, value, 1) == 0);
    assert_null(mten_context_create(NULL));
    assert_contains(mten_last_error(NULL), cause);
    require(unsetenv(name) == 0);
}

static void settings_are_named(void **state) {
    (void)state;
    expect_bad_setting("MTEN_BUGDET", "1G", "MTEN_BUGDET");
    expect_bad_setting("MTEN_BUDGET", "1.5G", "MTEN_BUDGET is \"1.5G\"");
    expect_bad_setting("MTEN_BUDGET", "99999999999T", "MTEN_BUDGET is");
}

/* `before`, then `count` times the character, and `after`. */
static mten_status run_repeated(const char *before, char repeated, size_t count, const char *after) {
    struct text text = {0};
    text_add(&text, "%s%*s%s", before, (int)count, "", after);
    require(!text.failed);
    memset(text.data + strlen(before), repeated, count);
    mten_status status = run(text.data);
    text_free(&text);
    return status;
}

static void limits_hold(void **state) {
    (void)state;
    expect_ok(run_repeated("{'op':'mesh','shape':[1],'out':'", 'x', 4095, "'}"));
    expect_refusal(run_repeated("{'op':'mesh','shape':[1],'out':'", 'x', 4096, "'}"), "limit of 4095");
    expect_ok(run_repeated("{'op':'mesh','shape':[1],'out':'m','names':['", 'x', 63, "']}"));
    expect_refusal(run_repeated("{'op':'mesh','shape':[1],'out':'m','names':['", 'x', 64, "']}"),
                   "limit of 63");
    expect_refusal(run_repeated("{'op':'sync','in':", '[', 1000000, ""), "depth");
    expect_ok(run("{'op':'mesh','out':'m','shape':[1,1,1,1,1,1,1,1]}"));
    expect_refusal(run("{'op':'mesh','out':'m','shape':[1,1,1,1,1,1,1,1,1]}"), "limit of 8");
    mten_tensor *one = VECTOR(1);
    assert_non_null(mten_expand(one, MTEN_SHAPE(INT64_C(1) << 56)));
    expect_refusal(!mten_expand(one, MTEN_SHAPE((INT64_C(1) << 56) + 1)), "2^56");

    /* A line that is too long is refused unread. */
    struct instruction instruction;
    struct error error;
    assert_int_equal(instruction_parse(" ", (size_t)INT_MAX + 1, &instruction, &error), MTEN_ERROR_ARGUMENT);
    assert_contains(error.message, "limit of 2147483647");
    instruction_free(&instruction);
}

static const char odd_name[] = "a\"]; b\\n %s&lt;\n\xc3\xa9";

static int write_zero(const mten_kernel_call *call) {
    memset(call->outputs[0].data, 0, sizeof(float));
    return 0;
}

static bool holds_odd_name(json_t *json) {
    if (json_is_string(json)) return strcmp(json_string_value(json), odd_name) == 0;
    for (size_t i = 0; i < json_array_size(json); i++)
        if (holds_odd_name(json_array_get(json, i))) return true;
    for (void *item = json_object_iter(json); item; item = json_object_iter_next(json, item))
        if (holds_odd_name(json_object_iter_value(item))) return true;
    return false;
}

/* The file is nothing but JSON values, and one of their strings is the name. */
static void expect_odd_name_in(const char *path) {
    FILE *file = fopen(path, "r");
    require(file);
    bool found = false;
    json_error_t fault;
    for (json_t *json; (json = json_loadf(file, JSON_DISABLE_EOF_CHECK, &fault)); json_decref(json))
        found |= holds_odd_name(json);
    assert_int_equal(json_error_code(&fault), json_error_premature_end_of_input);
    assert_int_equal(fclose(file), 0);
    assert_true(found);
}

static void names_stay_text(void **state) {
    (void)state;
    const mten_custom_parameter rows = MTEN_TENSOR(mten_shard(0));
    mten_custom *op = mten_custom_shard(&(mten_custom_options){sizeof(mten_custom_options), odd_name, line, 1,
                                                               &rows, 1, &rows, .cpu_kernel = write_zero});
    expect_ok(mten_record_begin(context, odd_name));
    expect_ok(mten_trace_begin(context, "trace.json"));
    expect_ok(mten_context_set_lazy(context, true));
    mten_argument argument = mten_tensor_argument(VECTOR(1));
    mten_tensor *result;
    expect_ok(mten_custom_call(op, 1, &argument, 1, &result));
    FILE *file = open_output();
    expect_ok(mten_graph_print(context, MTEN_GRAPH_DOT, file));
    assert_int_equal(fclose(file), 0);
    assert_contains(output, " = a\\\"]; b\\\\n %s&amp;lt;?\xc3\xa9(");
    expect_ok(mten_context_set_lazy(context, false));
    expect_ok(mten_tensor_read(result, output, sizeof output));
    expect_ok(mten_trace_end(context));
    expect_ok(mten_record_end(context));
    expect_odd_name_in("trace.json");
    expect_odd_name_in(odd_name);

    file = fopen("printed.jsonl", "w");
    require(file);
    const char bad_line[] = "{\"op\":\"\\\"\"}";
    assert_int_equal(program_run_text(context, odd_name, bad_line, strlen(bad_line), file),
                     MTEN_ERROR_ARGUMENT);
    assert_int_equal(fclose(file), 0);
    expect_odd_name_in("printed.jsonl");
    expect_ok(mten_replay(context, odd_name, NULL));
}

static void utf8_is_what_json_takes(void **state) {
    (void)state;
    static const char edges[] = "\x41\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xf8";
    enum { COUNT = sizeof edges };
    for (int i = 0; i < COUNT * COUNT * COUNT * COUNT; i++) {
        char text[5] = "";
        for (int place = 0, rest = i; place < 4; place++, rest /= COUNT)
            text[place] = edges[rest % COUNT];
        json_t *json = json_string(text);
        assert_int_equal(text_is_utf8(text), json != NULL);
        json_decref(json);
    }
}

static int start(void **state) {
    return harness_start(state) == 0 && scratch_enter() ? 0 : -1;
}

static int stop(void **state) {
    return harness_stop(state) == 0 && scratch_leave() ? 0 : -1;
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED_TEST(programs_as_typed),
                                       SCOPED_TEST(mistakes_are_named),
                                       SCOPED_TEST(placements_and_meshes_as_typed),
                                       SCOPED_TEST(settings_are_named),
                                       SCOPED_TEST(limits_hold),
                                       SCOPED_TEST(names_stay_text),
                                       cmocka_unit_test(utf8_is_what_json_takes)};
    return cmocka_run_group_tests(tests, start, stop);
}
