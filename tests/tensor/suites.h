/* The suites of test_tensor, and what they share beyond the harness. */
#ifndef TENSOR_SUITES_H
#define TENSOR_SUITES_H

#include "base/util.h"
#include "support/harness.h"

/* Each gives its number of failures. */
int test_contexts(void);
int test_counters(void);
int test_creation(void);
int test_custom(void);
int test_custom_errors(void);
int test_elementwise(void);
int test_landing(void);
int test_layouts(void);
int test_matmul(void);
int test_memory(void);
int test_meshes(void);
int test_ownership(void);
int test_redistribute(void);

#define RUN_SUITE(tests) cmocka_run_group_tests_name(__func__, tests, NULL, NULL)

/* All ranks on the CPU, for tests that touch a tensor's memory or that no device has a part in. */
mten_mesh *host_line(void);
/* 2x2 on four ranks, else 1xN. */
mten_mesh *grid(void);
mten_mesh *mesh_of_ranks(mten_shape sizes, int count, const int *members);

/* f32 first, first + 1, ... */
mten_tensor *counting(mten_mesh *mesh, mten_shape shape, const char *placements, double first);
/* That an f32 tensor is first, first + step, ... */
void expect_counting(mten_tensor *tensor, double first, double step);

mten_box own_box(mten_mesh *mesh, mten_shape shape, const char *placements);
void expect_shape(mten_shape got, mten_shape want);

/* Collective. What take_received gives, summed over the ranks. */
int64_t take_received_by_all(void);

/* That no context was made, with this status and cause. */
void expect_no_context(mten_context *made, mten_status status, const char *cause);

/* Creates a context with one variable of the environment changed; NULL unsets it. */
mten_context *create_with_setting(const char *name, const char *value, const mten_context_options *options);

#define CONTEXT_OPTIONS(...) (&(mten_context_options){.size = sizeof(mten_context_options), __VA_ARGS__})
#define MESH_OPTIONS(...) (&(mten_mesh_options){.size = sizeof(mten_mesh_options), __VA_ARGS__})

#endif
