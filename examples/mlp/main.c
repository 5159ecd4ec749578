/* Trains a tensor-parallel MLP to imitate a random function:  mpirun -np 4 mlp
 *
 * The ranks share out the hidden units. Only the placements of the weights say so, and the losses are the
 * same on any number of ranks. A failed call gives NULL, which passes through the later ones. */
#include <meshten/meshten.h>

#include <math.h>
#include <stdlib.h>

enum { BATCH = 64, WIDTH = 32, HIDDEN = 256, STEPS = 200 };

/* Each rank draws only its own part. The values depend on the seed, not on the placement. */
static mten_tensor *matrix(mten_mesh *mesh, int rows, int columns, mten_placement placement, int seed) {
    return mten_randn(mesh, MTEN_F32, MTEN_SHAPE(rows, columns), MTEN_PLACE(placement), (uint64_t)seed);
}

static mten_tensor *weight(mten_mesh *mesh, int inputs, int outputs, mten_placement placement, int seed) {
    return mten_div_scalar(matrix(mesh, inputs, outputs, placement, seed), mten_float(sqrt(inputs)));
}

static bool train(mten_context *context) {
    mten_mesh *mesh = mten_mesh_parse(context, "tp=-1"); /* one axis, over all ranks */
    mten_tensor *teacher = weight(mesh, WIDTH, WIDTH, mten_replicate(), 1);
    mten_tensor *up = weight(mesh, WIDTH, HIDDEN, mten_shard(1), 2);   /* cut by columns */
    mten_tensor *down = weight(mesh, HIDDEN, WIDTH, mten_shard(0), 3); /* cut by rows */

    mten_optimizer *optimizer = mten_adamw_create(context, NULL);
    if (mten_optimizer_add(optimizer, "up", up, NULL) != MTEN_OK ||
        mten_optimizer_add(optimizer, "down", down, NULL) != MTEN_OK)
        return false;

    for (int step = 1; step <= STEPS; step++) {
        mten_scope scope = mten_scope_begin(context); /* owns every tensor that is made inside it */
        mten_tensor *x = matrix(mesh, BATCH, WIDTH, mten_replicate(), 3 + step);
        mten_tensor *wanted = mten_tanh(mten_matmul(x, teacher));

        /* Each rank makes a term of y, and the library adds them where the whole is needed. */
        mten_tensor *y = mten_matmul(mten_gelu(mten_matmul(x, up)), down);
        mten_tensor *error = mten_sub(y, wanted);
        mten_tensor *loss = mten_mean(mten_mul(error, error), MTEN_ALL_DIMS, false);

        mten_scalar value;
        if (mten_backward(loss) != MTEN_OK || mten_optimizer_step(optimizer, 0.003) != MTEN_OK ||
            mten_optimizer_zero_grad(optimizer) != MTEN_OK || mten_tensor_item(loss, &value) != MTEN_OK)
            return false;
        if (mten_context_rank(context) == 0 && (step == 1 || step % 50 == 0))
            printf("step %3d  loss %.6f\n", step, value.f);
        mten_scope_end(scope);
    }
    return true;
}

int main(void) {
    mten_context *context = mten_context_create(NULL); /* starts MPI, and takes a GPU if there is one */
    bool trained = train(context);
    if (!trained) fprintf(stderr, "mlp: %s\n", mten_last_error(context));
    mten_context_destroy(context); /* frees all that is left */
    return trained ? EXIT_SUCCESS : EXIT_FAILURE;
}
