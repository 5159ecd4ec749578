/* Moving a tensor to another layout; see redistribute.h. */
#ifndef MESHTEN_CPP_REDISTRIBUTE_HPP
#define MESHTEN_CPP_REDISTRIBUTE_HPP

#include <meshten/cpp/tensor.hpp>

namespace meshten {
namespace detail {

inline void end_request(State &state, mten_request *request) noexcept {
    mten_scope scope = mten_scope_begin(state.context);
    mten_redistribute_wait(request);
    mten_scope_end(scope);
}

} // namespace detail

/* A redistribution in flight. If nobody has waited, the destructor does, which is collective. */
class Request : public detail::UniqueHandle<mten_request, detail::end_request> {
  public:
    Request() = default;

    /* Leaves the request empty, also on failure. */
    Tensor wait() {
        return detail::result(*this, mten_redistribute_wait(take()));
    }

  private:
    Request(std::shared_ptr<detail::State> shared, mten_request *raw) noexcept
        : UniqueHandle(std::move(shared), raw) {}

    friend struct detail::Access;
};

inline Tensor Tensor::redistribute(const Mesh &mesh, const PlacementsArgument &placements) const {
    return op(mten_redistribute, mesh.get(), placements.get(*this));
}

inline Tensor Tensor::redistribute(const PlacementsArgument &placements) const {
    return redistribute(mesh(), placements);
}

inline Request Tensor::redistribute_begin(const Mesh &mesh, const PlacementsArgument &placements) const {
    return detail::Access::make<Request>(*this,
                                         mten_redistribute_begin(get(), mesh.get(), placements.get(*this)));
}

inline Request Tensor::redistribute_begin(const PlacementsArgument &placements) const {
    return redistribute_begin(mesh(), placements);
}

inline Tensor Tensor::clone() const {
    return redistribute(mten_tensor_placements(get()));
}

} // namespace meshten

#endif
