/* The cache, the arena, text and error messages. */
#include "base/arena.h"
#include "base/cache.h"
#include "base/error.h"
#include "base/text.h"
#include "support/test.h"

enum { KEYS = 300 };

/* A value is a flag that says whether it is in the cache. */
static void mark_absent(void *value) {
    assert_true(*(bool *)value);
    *(bool *)value = false;
}

static int least_recent(const bool *present, const int *last_use, size_t *count) {
    int oldest = -1;
    *count = 0;
    for (int key = 0; key < KEYS; key++) {
        *count += present[key];
        if (present[key] && (oldest < 0 || last_use[key] < last_use[oldest])) oldest = key;
    }
    return oldest;
}

static void use_at_random(size_t limit) {
    struct cache cache = {.limit = limit, .drop = mark_absent};
    bool present[KEYS] = {0}, expected[KEYS] = {0};
    int last_use[KEYS] = {0};
    uint64_t seed = limit;
    for (int time = 1; time <= 3000; time++) {
        int key = random_between(&seed, 0, KEYS - 1);
        assert_ptr_equal(cache_find(&cache, &key, sizeof key), expected[key] ? &present[key] : NULL);
        last_use[key] = time;
        if (random_between(&seed, 0, 4) == 0) {
            cache_remove(&cache, &key, sizeof key);
            expected[key] = false;
        } else if (!expected[key]) {
            present[key] = expected[key] = true;
            assert_true(cache_add(&cache, &key, sizeof key, &present[key]));
        }
        size_t count;
        int oldest = least_recent(expected, last_use, &count);
        if (limit && count > limit) expected[oldest] = false;
        assert_memory_equal(present, expected, sizeof present);
    }
    cache_clear(&cache);
    assert_null(memchr(present, true, sizeof present));
}

static void a_cache_forgets_the_least_recently_used(void **state) {
    (void)state;
    use_at_random(0);
    use_at_random(1);
    use_at_random(100);
}

static void a_key_is_copied_and_has_a_length(void **state) {
    (void)state;
    struct cache cache = {0};
    char key[] = "abc";
    assert_true(cache_add(&cache, key, 3, &cache));
    key[0] = 'x';
    assert_ptr_equal(cache_find(&cache, "abc", 3), &cache);
    assert_null(cache_find(&cache, "abc", 2));
    cache_clear(&cache);
    assert_null(cache_find(&cache, "abc", 3));
}

static void an_arena_gives_zeroed_room_or_null(void **state) {
    (void)state;
    struct arena arena = {0};
    const int64_t zeros[5] = {0}, *room = arena_take(&arena, 5, sizeof *room);
    assert_memory_equal(room, zeros, sizeof zeros);
    assert_int_equal((uintptr_t)room % _Alignof(max_align_t), 0);
    assert_non_null(arena_take(&arena, 0, 8));
    assert_null(arena_take(&arena, SIZE_MAX / 2 + 2, 2));
    assert_null(arena_take(&arena, SIZE_MAX, 1));
    arena_free(&arena);
    assert_null(arena.last);
}

static void text_grows_as_it_is_written(void **state) {
    (void)state;
    struct text text = {0};
    assert_string_equal(text_string(&text), "");
    for (int i = 0; i < 1000; i++)
        text_add(&text, "%03d", i);
    assert_true(text.length == 3000 && !text.failed);
    assert_memory_equal(text_string(&text), "000001002", 9);
    assert_string_equal(text_string(&text) + 2994, "998999");
    text_free(&text);
    assert_string_equal(text_string(&text), "");
}

static void a_prefix_keeps_the_cause(void **state) {
    (void)state;
    struct error error;
    assert_int_equal(FAIL(&error, MTEN_ERROR_IO, "cause %d", 7), MTEN_ERROR_IO);
    error_prefix(&error, "op %s", "x");
    assert_string_equal(error.message, "op x: cause 7");
    error_prefix(&error, "%2000d", 1);
    assert_contains(error.message, "cause 7");
    assert_string_equal(mten_status_name(error.status), "io");
    assert_string_equal(mten_status_name((mten_status)-1), "unknown");
    assert_true(!status_poisons(MTEN_ERROR_IO) && status_poisons(MTEN_ERROR_MEMORY));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_forgets_the_least_recently_used),
        cmocka_unit_test(a_key_is_copied_and_has_a_length),
        cmocka_unit_test(an_arena_gives_zeroed_room_or_null),
        cmocka_unit_test(text_grows_as_it_is_written),
        cmocka_unit_test(a_prefix_keeps_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
