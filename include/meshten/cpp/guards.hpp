/* Guards that change a context for a scope: its modes, recomputation and the op hook.
 *
 * Their destructors never throw, and do nothing once the context has ended. If the work that one runs fails,
 * that poisons the context, and the next call throws the message. */
#ifndef MESHTEN_CPP_GUARDS_HPP
#define MESHTEN_CPP_GUARDS_HPP

#include <meshten/cpp/context.hpp>

#include <functional>

namespace meshten {
namespace detail {

/* Sets a switch, and puts it back. As a base or a member it does so also if the guard's constructor throws.
 */
class Switch {
  public:
    using Set = mten_status (*)(mten_context *, bool);

    Switch(const Context &context, Set set, bool former, bool wanted)
        : state_(Access::state(context)), set_(set), former_(former), status_(set(context.get(), wanted)) {}

    Switch(const Switch &) = delete;
    Switch &operator=(const Switch &) = delete;

    ~Switch() {
        if (status_ == MTEN_OK && state_->context) set_(state_->context, former_);
    }

    void check() const {
        state_->check(status_);
    }

  private:
    std::shared_ptr<State> state_;
    Set set_;
    bool former_;
    mten_status status_;
};

inline mten_status set_recompute(mten_context *context, bool inside) {
    return inside ? mten_recompute_begin(context) : mten_recompute_end(context);
}

} // namespace detail

/* The end of the outermost one runs the graph. */
class LazyGuard : detail::Switch {
  public:
    explicit LazyGuard(const Context &context, bool lazy = true)
        : Switch(context, mten_context_set_lazy, context.is_lazy(), lazy) {
        check();
    }
};

class StrictGuard : detail::Switch {
  public:
    explicit StrictGuard(const Context &context, bool strict = true)
        : Switch(context, mten_context_set_strict, context.is_strict(), strict) {
        check();
    }
};

class GradGuard : detail::Switch {
  public:
    explicit GradGuard(const Context &context, bool enabled = true)
        : Switch(context, mten_context_set_grad_enabled, context.is_grad_enabled(), enabled) {
        check();
    }
};

class NoGradGuard : GradGuard {
  public:
    explicit NoGradGuard(const Context &context) : GradGuard(context, false) {}
};

class RecomputeGuard : detail::Switch {
  public:
    explicit RecomputeGuard(const Context &context) : Switch(context, detail::set_recompute, false, true) {
        check();
    }
};

/* Any of these may be empty. An exception from one does not stop the op, which the other ranks run too: the
 * C++ call throws it afterwards, unless that call has failed itself. */
struct Hook {
    std::function<void(const mten_op_event &)> before, after;
    std::function<void(std::int64_t id)> released;
};

/* Local. Replaces the context's hook while it lasts, so the lambdas may refer to what was declared before it.
 * The hook of an outer guard then comes back; one that C code had set does not. */
class HookGuard {
  public:
    HookGuard(const Context &context, Hook hook) : state_(detail::Access::state(context)) {
        state_->require_ownership();
        auto shared = std::make_shared<const Hook>(std::move(hook));
        Options<mten_hook> raw;
        raw.before = [](const mten_op_event *event, void *user) { tell(user, &Hook::before, *event); };
        raw.after = [](const mten_op_event *event, void *user) { tell(user, &Hook::after, *event); };
        raw.released = [](std::int64_t id, void *user) { tell(user, &Hook::released, id); };
        raw.user = state_.get();
        mten_status status = mten_context_set_hook(context.get(), &raw);
        if (status != MTEN_OK) state_->check(status);
        former_ = std::exchange(state_->hook, std::move(shared));
    }

    /* Just a `before`. */
    HookGuard(const Context &context, std::function<void(const mten_op_event &)> before)
        : HookGuard(context, Hook{std::move(before), nullptr, nullptr}) {}

    HookGuard(const HookGuard &) = delete;
    HookGuard &operator=(const HookGuard &) = delete;

    /* A poisoned context keeps the C hook, which then finds no lambdas. */
    ~HookGuard() {
        if (!state_->context) return;
        if (!former_) mten_context_set_hook(state_->context, nullptr);
        state_->hook = std::move(former_);
    }

  private:
    template <class Callback, class Argument>
    static void tell(void *user, Callback Hook::*callback, const Argument &argument) noexcept {
        auto *state = static_cast<detail::State *>(user);
        const Hook *hook = state->hook.get();
        try {
            if (hook && hook->*callback) (hook->*callback)(argument);
        } catch (...) {
            state->defer_exception();
        }
    }

    std::shared_ptr<detail::State> state_;
    std::shared_ptr<const Hook> former_;
};

} // namespace meshten

#endif
