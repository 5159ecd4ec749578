/* Repeated steps of four times the budget, through the public API: the peak, the share of prefetches, and the
 * traffic beside an offline schedule. */
#include "offload/job.h"
#include "offload/program.h"

#include <inttypes.h>

enum { LAYERS = 32, STEPS = 5, BATCH = 4, ROW_BYTES = sizeof(float) * BATCH * SIDE };
enum { BUDGET_BYTES = LAYERS * UNIT_BYTES / 4 };

struct model {
    struct job job;
    mten_tensor *weights[LAYERS];
    mten_optimizer *optimizer; /* NULL for inference */
};

static mten_tensor *from_host(const struct job *job, int64_t rows) {
    static float data[SIDE * SIDE];
    for (int i = 0; i < SIDE; i++)
        data[i * SIDE + i] = 1;
    return job_made(job,
                    mten_from_whole(job->mesh, MTEN_F32, MTEN_SHAPE(rows, SIDE), job_placed(job, "R"), data));
}

static void take_step(struct model *model) {
    struct job *job = &model->job;
    mten_tensor *x = job_randn(job, MTEN_SHAPE(BATCH, SIDE), "R", 1);
    for (int layer = 0; layer < LAYERS; layer++) {
        mten_tensor *y = job_made(job, mten_matmul(x, model->weights[layer]));
        mten_tensor_release(x);
        x = y;
    }
    if (model->optimizer) {
        mten_tensor *loss = mten_mean(x, MTEN_ALL_DIMS, false);
        job_ok(job, mten_backward(loss));
        mten_tensor_release(loss);
        job_ok(job, mten_optimizer_step(model->optimizer, 0.001));
        job_ok(job, mten_optimizer_zero_grad(model->optimizer));
    }
    job_ok(job, mten_sync(job->context));
    mten_tensor_release(x);
}

/* Gives the bytes moved after the first step. */
static int64_t run_steps(bool trains, bool lazy, int64_t budget_bytes) {
    struct model model = {.job = job_open((struct job_terms){.budget_bytes = budget_bytes, .lazy = lazy})};
    struct job *job = &model.job;
    if (trains)
        model.optimizer =
            mten_sgd_create(job->context, &(mten_sgd_options){sizeof(mten_sgd_options), 0.9, false});
    for (int layer = 0; layer < LAYERS; layer++) {
        model.weights[layer] = from_host(job, SIDE);
        if (!trains) continue;
        job_ok(job, mten_require_grad(model.weights[layer]));
        job_ok(job, mten_optimizer_add(model.optimizer, (char[]){(char)('A' + layer), 0},
                                       model.weights[layer], NULL));
    }
    take_step(&model);
    assert_in_range(job_count(job, "device_bytes_peak"), budget_bytes / 2, budget_bytes);
    /* A graph needs no earlier step to learn from. */
    if (lazy) assert_in_range(job_count(job, "demand_stalls"), 0, 1);
    mten_counters_reset(job->context);
    for (int step = 1; step < STEPS; step++)
        take_step(&model);
    int64_t prefetches = job_count(job, "prefetches"), stalls = job_count(job, "demand_stalls");
    int64_t moved_bytes = job_count(job, "offloaded_bytes") + job_count(job, "reloaded_bytes");
    print_message("%s: %" PRId64 " prefetches, %" PRId64 " demand stalls, %" PRId64 " bytes moved\n",
                  lazy ? "lazy" : "eager", prefetches, stalls, moved_bytes);
    assert_true(prefetches > 0 && prefetches * 100 >= (prefetches + stalls) * 95);
    mten_optimizer_destroy(model.optimizer);
    job_close(job);
    return moved_bytes;
}

/* The kernels of a training step after the forward ones, in their order. */
static void add_training(struct program *program, const int *weights, int *momenta, const int *activations,
                         bool lazy) {
    int gradients[LAYERS];
    MAKE(program, 256, activations[LAYERS]);
    int flow = MAKE(program, ROW_BYTES, -1);
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        int earlier = layer > 0 ? MAKE(program, ROW_BYTES, flow, weights[layer]) : -1;
        gradients[layer] = MAKE(program, UNIT_BYTES, activations[layer], flow);
        program->lingers[gradients[layer]] = !lazy; /* until mten_optimizer_zero_grad */
        flow = earlier;
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        if (program->step == 1) momenta[layer] = MAKE(program, UNIT_BYTES, -1);
        program_update(program, momenta[layer], gradients[layer]);
        program_update(program, weights[layer], momenta[layer]);
    }
}

static int64_t offline_bytes(bool trains, bool lazy, int64_t budget_bytes) {
    static struct program program;
    memset(&program, 0, sizeof program);
    int weights[LAYERS], momenta[LAYERS] = {0}, activations[LAYERS + 1];
    for (int layer = 0; layer < LAYERS; layer++)
        weights[layer] = MAKE(&program, UNIT_BYTES, -1);
    for (program.step = 1; program.step <= STEPS + 1; program.step++) {
        activations[0] = MAKE(&program, ROW_BYTES, -1);
        for (int layer = 0; layer < LAYERS; layer++)
            activations[layer + 1] = MAKE(&program, ROW_BYTES, activations[layer], weights[layer]);
        if (trains) add_training(&program, weights, momenta, activations, lazy);
    }
    program_finish(&program);
    return program_offline_bytes(&program, EAGER, budget_bytes, job_on_cuda());
}

static void check_steps(bool trains, int64_t budget_bytes) {
    for (int lazy = 0; lazy < 2; lazy++) {
        int64_t offline = offline_bytes(trains, lazy, budget_bytes);
        print_message("offline: %" PRId64 " bytes moved\n", offline);
        assert_in_range(run_steps(trains, lazy, budget_bytes), 1, offline * 11 / 10);
    }
}

static void inference_is_close_to_the_offline_schedule(void **state) {
    (void)state;
    check_steps(false, BUDGET_BYTES);
}

/* In eager mode the forward pass is learnt, and the backward pass and the update are stated. The gradients
 * and the momenta are each as large as the weights. */
static void so_is_training(void **state) {
    (void)state;
    check_steps(true, INT64_C(3) * BUDGET_BYTES);
}

static void host_data_waits_on_the_host_in_lazy_mode(void **state) {
    (void)state;
    struct job job =
        job_open((struct job_terms){.budget_bytes = job_on_cuda() ? 0 : BUDGET_BYTES, .lazy = true});
    mten_tensor *identity = from_host(&job, SIDE);
    job_read(&job, identity);
    assert_false(mten_tensor_is_resident(identity));
    assert_int_equal(job_count(&job, "device_bytes_peak"), 0);
    mten_tensor *product = mten_matmul(job_unit(&job, 3), identity);
    job_ok(&job, mten_sync(job.context));
    assert_true(mten_tensor_is_resident(identity));
    assert_int_equal(job_count(&job, "reloaded_bytes"), UNIT_BYTES);
    job_expect_all(&job, product, 3);
    job_close(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inference_is_close_to_the_offline_schedule),
        cmocka_unit_test(so_is_training),
        cmocka_unit_test(host_data_waits_on_the_host_in_lazy_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
