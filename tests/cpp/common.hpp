/* What the tests of meshten.hpp share. */
#ifndef CPP_COMMON_HPP
#define CPP_COMMON_HPP

#include <meshten/meshten.hpp>

/* These come before cmocka, whose macro `fail` would break them. */
#include <filesystem>
#include <thread>

extern "C" {
#include "support/test.h"
}

using namespace meshten;
using Floats = std::vector<float>;

/* One axis over all ranks, in a context that lasts for all tests. */
extern Mesh line;

/* A sharded vector. */
template <class T = float>
Tensor vector_of(const std::vector<T> &values, const Mesh &mesh = line) {
    return from_whole(mesh, {values.size()}, "S(0)", values);
}

#define EXPECT_FLOATS(tensor, ...)                                                                           \
    assert_true((tensor).to(MTEN_F32).to_vector<float>() == (Floats{__VA_ARGS__}))

#define EXPECT_ERROR(statement, wanted, part)                                                                \
    do {                                                                                                     \
        try {                                                                                                \
            statement;                                                                                       \
            fail_msg("%s threw nothing", #statement);                                                        \
        } catch (const Error &error) {                                                                       \
            assert_contains(error.what(), part);                                                             \
            assert_int_equal(error.status(), wanted);                                                        \
        }                                                                                                    \
    } while (0)

#define EXPECT_REFUSAL(statement, part) EXPECT_ERROR(statement, MTEN_ERROR_ARGUMENT, part)

int run_op_tests();

#endif
