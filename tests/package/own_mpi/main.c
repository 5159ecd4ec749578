/* A sharded product on a communicator of the program's own. It fails if an element is wrong. */
#include <meshten/meshten.h>
#include <meshten/mpi.h>

enum { ROWS = 4, INNER = 5, COLUMNS = 2 };

static bool multiplies(mten_context *context) {
    float a[ROWS * INNER], b[INNER * COLUMNS], product[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * INNER; i++)
        a[i] = (float)(i - 7);
    for (int i = 0; i < INNER * COLUMNS; i++)
        b[i] = (float)(i * i);

    mten_mesh *mesh = mten_mesh_parse(context, "tp=-1");
    mten_tensor *x = mten_from_whole(mesh, MTEN_F32, MTEN_SHAPE(ROWS, INNER), MTEN_PLACE(mten_shard(1)), a);
    mten_tensor *w =
        mten_from_whole(mesh, MTEN_F32, MTEN_SHAPE(INNER, COLUMNS), MTEN_PLACE(mten_shard(0)), b);
    if (mten_tensor_read(mten_matmul(x, w), product, sizeof product) != MTEN_OK) return false;

    for (int i = 0; i < ROWS * COLUMNS; i++) {
        float sum = 0;
        for (int k = 0; k < INNER; k++)
            sum += a[i / COLUMNS * INNER + k] * b[k * COLUMNS + i % COLUMNS];
        if (product[i] != sum) return false;
    }
    return true;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    mten_context *context = mten_context_create_mpi(MPI_COMM_WORLD, NULL);
    bool right = multiplies(context);
    if (!right) fprintf(stderr, "the product is wrong or missing. %s\n", mten_last_error(context));
    mten_context_destroy(context);
    MPI_Finalize();
    return !right;
}
