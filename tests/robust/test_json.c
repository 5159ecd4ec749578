/* The JSON reader gives what Jansson gives with memory to spare, or says that memory ran out. */
#include "support/test.h"

#include "base/util.h"
#include "io/json.h"
#include "robust/heap.h"

#include <stdio.h>

/* Fails each allocation in turn, and at last none. */
static void check(const char *text) {
    json_error_t wanted_fault, fault;
    json_t *wanted = json_loads(text, JSON_REJECT_DUPLICATES, &wanted_fault);
    int64_t blocks = heap_live_blocks();
    bool came = true;
    for (int64_t count = 1; came; count++) {
        struct error error;
        json_t *value;
        heap_fail_at(count);
        mten_status status = io_json_load(text, (int64_t)strlen(text), &value, &fault, &error);
        came = heap_fail_at(0) == 0;
        if (status != MTEN_OK) {
            assert_true(came && status == MTEN_ERROR_MEMORY && !value);
        } else if (wanted) {
            if (!json_equal(value, wanted)) fail_msg("allocation %d misreads %s", (int)count, text);
        } else {
            assert_null(value);
            assert_string_equal(fault.text, wanted_fault.text);
            assert_int_equal(fault.position, wanted_fault.position);
            assert_int_equal(fault.column, wanted_fault.column);
        }
        json_decref(value);
        assert_int_equal(heap_live_blocks(), blocks);
    }
    json_decref(wanted);
}

/* Some lengths put a token's last character just where a buffer is full. */
static void tokens_of_every_length_are_read_whole(void **state) {
    (void)state;
    static const char *const forms[][2] = {{"{\"a\":\"", "\",\"b\":1}"},
                                           {"{\"", "\":[1,2]}"},
                                           {"{\"a\":0.", "7}"},
                                           {"{\"a\":\"\\\", :", ", \\\\\",\"b\":2}"},
                                           {"{\"a\":\"", ""}};
    for (int form = 0; form < COUNT_OF(forms); form++)
        for (int length = 1; length <= 140; length++) {
            char text[200];
            snprintf(text, sizeof text, "%s%0*d%s", forms[form][0], length, 3, forms[form][1]);
            check(text);
        }
}

static void the_primer_leaves_no_trace(void **state) {
    (void)state;
    static const char *const texts[] = {
        "{}",    " \r\n{ \t} ", "{\"xxxxxxxx\":1}",  "{\"\":{}}",         "{",          "{,}", "{]",
        "{} {}", "{\"a\":1,}",  "{\"a\":1,\"a\":2}", "{\n\"a\":nothing}", "{\"a\":\"\\"};
    for (int i = 0; i < COUNT_OF(texts); i++)
        check(texts[i]);
}

int main(void) {
    heap_serve_jansson();
    const struct CMUnitTest tests[] = {cmocka_unit_test(tokens_of_every_length_are_read_whole),
                                       cmocka_unit_test(the_primer_leaves_no_trace)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
