/* Who frees what and when, lambdas, and exceptions on their way through guards and the C library. */
#include "cpp/common.hpp"

#include <meshten/mpi.hpp>

Mesh line;

namespace {

using Ids = std::vector<std::int64_t>;

Hook noting_releases(Ids &ids) {
    Hook hook;
    hook.released = [&ids](std::int64_t id) { ids.push_back(id); };
    return hook;
}

/* A CUDA context has these too, and there a lambda can compute. */
Mesh host_mesh(const Context &context) {
    MeshOptions options;
    options.device = MTEN_DEVICE_CPU;
    return Mesh(context, {-1}, options);
}

void c_scopes_own_no_cpp_tensor(void **) {
    Context context = line.context();
    Tensor x = vector_of({1, 2}), kept, adopted, retained;
    context.sync();
    Ids released;
    HookGuard guard(context, noting_releases(released));
    mten_scope outer = mten_scope_begin(context.get());
    mten_scope_begin(context.get());
    kept = x + 1;
    adopted = Tensor::adopt(context, mten_add(x.get(), x.get()));
    retained = Tensor::retain(context, mten_add(x.get(), kept.get()));
    std::int64_t dropped = (x + 2).id(), scoped = mten_tensor_id(mten_add(x.get(), x.get()));
    assert_true(released == Ids{dropped});
    mten_scope_end(outer);
    assert_true(released == (Ids{dropped, scoped}));
    EXPECT_FLOATS(concat({kept, adopted, retained}), 2, 3, 2, 4, 3, 5);

    context.sync();
    released.clear();
    std::thread([a = std::move(kept), b = std::move(adopted), c = std::move(retained)] {}).join();
    context.sync();
    assert_int_equal(released.size(), 3);
    EXPECT_REFUSAL(Tensor::adopt(context, mten_not(x.get())), "not(f32[2]");
    EXPECT_REFUSAL(context.check(mten_push(x.get(), x.get())), "not a growable");
}

CustomOptions scaling() {
    CustomOptions options;
    options.inputs = {"S(0)", plain<float>()};
    options.outputs = {{shard(0)}};
    auto scale = [](const View &from, const View &to, float factor) {
        for (std::int64_t i = 0; i < from.numel(); i++)
            to.data_ptr<float>()[i] = factor * from.data_ptr<const float>()[i];
    };
    options.cpu_kernel = [scale](const KernelCall &call) {
        scale(call.input(0), call.output(0), call.plain<float>(1));
    };
    options.cpu_backward = [scale](const KernelCall &call) {
        scale(call.input(2), call.output(0), call.plain<float>(1));
    };
    return options;
}

void objects_outlive_their_context(void **) {
    auto context = std::make_unique<Context>();
    Mesh mesh = host_mesh(*context);
    Tensor x = vector_of({1, 2, 3}, mesh);
    Optimizer optimizer = adamw(*context);
    optimizer.add("x", x);
    Request request = x.redistribute_begin("R");
    AcquiredView view = x.detach().acquire(MTEN_READ);
    auto captured = std::make_shared<Tensor>(x);
    CustomOptions options = scaling();
    options.infer = [captured](const InferCall &) {};
    CustomOp op = custom_shard(mesh, "scale", std::exchange(options, {}));
    LazyGuard lazy(*context);
    HookGuard hook(*context, [captured](const mten_op_event &) {});
    Context alias = x.context();
    assert_int_equal(captured.use_count(), 3);
    context = nullptr;

    assert_int_equal(captured.use_count(), 1);
    Tensor copy = x;
    assert_false(copy.defined());
    copy = vector_of({1});
    EXPECT_REFUSAL(copy + x, "context has ended");
    EXPECT_REFUSAL(mesh.shape(), "context has ended");
    EXPECT_REFUSAL(optimizer.step(1), "context has ended");
    EXPECT_REFUSAL(request.wait(), "context has ended");
    EXPECT_REFUSAL(op(copy, 1.0F), "context has ended");
    EXPECT_REFUSAL(alias.sync(), "context has ended");
}

void contexts_are_adopted_borrowed_and_moved(void **) {
    mten_context *raw = mten_context_create(nullptr);
    {
        Context borrowed = Context::borrow(raw);
        Tensor x = vector_of({1, 2}, Mesh::borrow(borrowed, mten_mesh_parse(raw, "-1")));
        EXPECT_REFUSAL(custom_shard(x.mesh(), "scale", scaling()), "Context::adopt");
        EXPECT_REFUSAL(HookGuard(borrowed, Hook()), "Context::adopt");
        EXPECT_REFUSAL(Tensor::retain(line.context(), x.get()), "another context");
    }
    Context owner = Context::adopt(raw);
    Tensor y = vector_of({3}, Mesh(owner, "-1"));
    Context moved = std::move(owner);
    assert_int_equal(y.item<int>(), 3);
    ContextOptions options;
    options.device = MTEN_DEVICE_CPU;
    moved = create_context(MPI_COMM_SELF, options);
    assert_true(moved.size() == 1 && !y.defined());
    options.timeout_seconds = -1;
    EXPECT_REFUSAL(Context{options}, "time-out");
}

void guards_nest_and_unwind(void **) {
    Context context = line.context();
    Tensor x = vector_of({1, 2}).requires_grad_(), y;
    auto fail_inside = [&] {
        LazyGuard lazy(context);
        StrictGuard strict(context);
        RecomputeGuard recompute(context);
        NoGradGuard no_grad(context);
        {
            GradGuard grad(context);
            LazyGuard inner(context);
            y = x * x;
        }
        assert_true(y.is_pending() && y.requires_grad() && !(x + 1).requires_grad() && context.is_strict());
        Request dropped = x.redistribute_begin("R");
        (void)~x;
    };
    EXPECT_REFUSAL(fail_inside(), "not(f32[2]");
    assert_true(!context.is_lazy() && !context.is_strict() && context.is_grad_enabled() && !y.is_pending());
    y.sum().backward();
    EXPECT_FLOATS(x.grad(), 2, 4);
    EXPECT_REFUSAL(context.check(mten_recompute_end(context.get())), "recompute_end");
}

void an_exception_from_the_hook_follows_the_op(void **) {
    Context context = line.context();
    Tensor x = vector_of({1, 2});
    std::vector<std::string> outer;
    HookGuard guard(context, [&](const mten_op_event &event) { outer.emplace_back(event.name); });
    {
        HookGuard inner(context,
                        [](const mten_op_event &) { throw Error(MTEN_ERROR_DATA, "from the hook"); });
        EXPECT_ERROR(x += 1, MTEN_ERROR_DATA, "from the hook");
        EXPECT_ERROR(NoGradGuard{context}, MTEN_ERROR_DATA, "from the hook");
        assert_true(context.is_grad_enabled());
        /* The hook has thrown again while the guard was undone. */
        EXPECT_ERROR(context.sync(), MTEN_ERROR_DATA, "from the hook");
    }
    assert_true((x + 1).to_vector<float>() == (Floats{3, 4}));
    assert_true(outer == std::vector<std::string>{"add"});
}

void lambdas_outlive_their_op_object(void **) {
    Context context = line.context();
    Tensor x = vector_of({1, 2, 3, 4}, host_mesh(context)).requires_grad_(), y;
    LazyGuard lazy(context);
    y = custom_shard(x.mesh(), "scale", scaling())(x, 3.0F);
    assert_true(y.is_pending());
    evaluate({y});
    assert_false(y.is_pending());
    EXPECT_FLOATS(y, 3, 6, 9, 12);
    y.sum().backward();
    EXPECT_FLOATS(x.grad(), 3, 3, 3, 3);
}

void infer_and_the_kernel_of_the_device_run(void **) {
    Context context = line.context();
    std::string ran;
    CustomOptions options;
    options.inputs = {{replicate()}, plain<int>()};
    options.outputs = {"R", "S(0)"};
    options.redistribute = true;
    options.infer = [](const InferCall &call) {
        if (call.plain<int>(1) < 0) throw std::invalid_argument("a negative length");
        call.set_output(0, call.dtype(0), call.shape(0));
        call.set_output(call.plain<int>(1) ? 1 : 2, MTEN_I8, {call.plain<int>(1)});
    };
    options.cpu_kernel = [&](const KernelCall &) { ran = "cpu"; };
    options.cuda_kernel = [&](const KernelCall &call) {
        ran = call.stream() == context.cuda_stream() ? "cuda" : "another stream";
    };
    CustomOp op = custom_shard(line, "pair", options);
    Tensor x = vector_of({1, 2});
    std::vector<Tensor> outputs = op.call(x, 5);
    assert_true(outputs.size() == 2 && outputs[0].shape() == Shape(2) && outputs[1].shape() == Shape(5));
    assert_string_equal(ran.c_str(), context.device() == MTEN_DEVICE_CUDA ? "cuda" : "cpu");
    EXPECT_REFUSAL(op.call(x, -1), "a negative length");
    EXPECT_REFUSAL(op.call(x, 0), "there is no output 2");
    EXPECT_REFUSAL(op.call(x, 5.0F), "argument 1 is declared as a plain i32, not as a plain f32");
    EXPECT_REFUSAL(op.call(x, x), "argument 1");
    EXPECT_REFUSAL(op.call(), "takes 2 arguments");
    EXPECT_REFUSAL(op(x, 5), "gives 2 outputs");
    EXPECT_REFUSAL(custom_shard(line, "pair", options), "already");
}

Context impatient_context() {
    ContextOptions options;
    options.timeout_seconds = 20;
    return Context(options);
}

/* The graph runs in a guard's destructor, and every other destructor meets a poisoned context. */
void an_exception_from_a_kernel_reaches_every_rank(void **) {
    Context context = impatient_context();
    Tensor x = vector_of({1, 2, 3}, host_mesh(context));
    CustomOptions options = scaling();
    options.cpu_kernel = [rank = context.rank()](const KernelCall &) {
        if (rank == 0) throw std::runtime_error("out of apples");
    };
    CustomOp op = custom_shard(x.mesh(), "scale", options);
    Ids released;
    HookGuard hook(context, noting_releases(released));
    NoGradGuard no_grad(context);
    Optimizer optimizer = sgd(context);
    AcquiredView view = x.acquire(MTEN_READ);
    Request request = x.redistribute_begin("R");
    Tensor y;
    {
        LazyGuard lazy(context);
        y = op(x, 1.0F);
    }
    EXPECT_ERROR(context.sync(), context.rank() == 0 ? MTEN_ERROR_POISONED : MTEN_ERROR_COMM,
                 "out of apples");
}

void a_kernel_may_throw_anything(void **) {
    Context context = create_context(MPI_COMM_SELF);
    Tensor x = vector_of({1}, host_mesh(context));
    CustomOptions options = scaling();
    options.cpu_kernel = [](const KernelCall &) { throw 1; };
    EXPECT_ERROR(custom_shard(x.mesh(), "scale", options)(x, 1.0F), MTEN_ERROR_CALLBACK,
                 "not a std::exception");
}

void one_rank_unwinds_alone(void **) {
    auto job = [] {
        Context context = impatient_context();
        Tensor x = vector_of({1, 2, 3}, host_mesh(context));
        LazyGuard lazy(context);
        Tensor whole = x.redistribute("R");
        if (context.rank() == 0) throw Error(MTEN_ERROR_COMM, "rank 0 gives up");
        (whole + x).sum().item<float>();
    };
    EXPECT_ERROR(job(), MTEN_ERROR_COMM, "rank 0");
}

} // namespace

int main() try {
    const CMUnitTest tests[] = {
        cmocka_unit_test(c_scopes_own_no_cpp_tensor),
        cmocka_unit_test(objects_outlive_their_context),
        cmocka_unit_test(contexts_are_adopted_borrowed_and_moved),
        cmocka_unit_test(guards_nest_and_unwind),
        cmocka_unit_test(an_exception_from_the_hook_follows_the_op),
        cmocka_unit_test(lambdas_outlive_their_op_object),
        cmocka_unit_test(infer_and_the_kernel_of_the_device_run),
        cmocka_unit_test(an_exception_from_a_kernel_reaches_every_rank),
        cmocka_unit_test(a_kernel_may_throw_anything),
        cmocka_unit_test(one_rank_unwinds_alone),
    };
    Context context;
    line = Mesh(context, "-1");
    int failures = run_op_tests();
    return failures + cmocka_run_group_tests(tests, nullptr, nullptr);
} catch (const std::exception &failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
