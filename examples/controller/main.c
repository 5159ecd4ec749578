/* A single controller. Rank 0 runs a plain sequential program, which finds a matrix's largest eigenvalue by
 * power iteration and stops when the values say so. The other ranks only serve.
 *
 *     mpirun -np 4 build/bin/controller
 */
#include <meshten/meshten.h>

#include <math.h>
#include <stdlib.h>

enum { SIZE = 500, MOST_STEPS = 100 };

/* Gives the next unit vector, and the length that it had: the estimate of the eigenvalue. */
static mten_tensor *iterate(mten_context *context, mten_tensor *matrix, mten_tensor *vector,
                            double *estimate) {
    mten_scope scope = mten_scope_begin(context);
    mten_tensor *product = mten_matmul(matrix, vector);
    mten_tensor *length = mten_norm(product, MTEN_ALL_DIMS, false);
    mten_scalar value = {0};
    mten_tensor *next = mten_tensor_item(length, &value) == MTEN_OK ? mten_div(product, length) : NULL;
    mten_tensor_keep(next);
    mten_scope_end(scope);
    *estimate = value.f;
    return next;
}

static bool find_eigenvalue(mten_context *context) {
    mten_mesh *mesh = mten_mesh_parse(context, "-1");
    mten_tensor *matrix = mten_rand(mesh, MTEN_F64, MTEN_SHAPE(SIZE, SIZE), MTEN_PLACE(mten_shard(0)), 1);
    mten_tensor *vector =
        mten_full(mesh, MTEN_F64, MTEN_SHAPE(SIZE, 1), MTEN_PLACE(mten_replicate()), mten_int(1));
    double estimate = 0, former = INFINITY;
    for (int step = 1; vector && step <= MOST_STEPS && fabs(estimate - former) > 1e-12 * estimate; step++) {
        former = estimate;
        mten_tensor *next = iterate(context, matrix, vector, &estimate);
        if (next) printf("step %d: %.17g\n", step, estimate);
        mten_tensor_release(vector);
        vector = next;
    }
    return vector != NULL;
}

/* The context's end frees the tensors and lets the servers return. */
int main(void) {
    mten_context *context = mten_context_create(NULL);
    bool done = mten_context_rank(context) == 0
                    ? mten_controller_begin(context) == MTEN_OK && find_eigenvalue(context)
                    : mten_controller_serve(context) == MTEN_OK;
    if (!done) fprintf(stderr, "controller: %s\n", mten_last_error(context));
    mten_context_destroy(context);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
