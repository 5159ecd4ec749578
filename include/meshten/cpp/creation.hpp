/* Making tensors; see tensor.h and growable.h. */
#ifndef MESHTEN_CPP_CREATION_HPP
#define MESHTEN_CPP_CREATION_HPP

#include <meshten/cpp/tensor.hpp>

#include <string>
#include <vector>

namespace meshten {

inline Tensor full(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                   const PlacementsArgument &placements, Scalar value) {
    return detail::result(mesh, mten_full(mesh.get(), dtype, shape, placements.get(mesh), value));
}

inline Tensor zeros(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                    const PlacementsArgument &placements) {
    return full(mesh, dtype, shape, placements, 0);
}

inline Tensor ones(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                   const PlacementsArgument &placements) {
    return full(mesh, dtype, shape, placements, 1);
}

inline Tensor arange(const Mesh &mesh, mten_dtype dtype, const PlacementsArgument &placements, Scalar start,
                     Scalar stop, Scalar step = 1) {
    return detail::result(mesh, mten_arange(mesh.get(), dtype, placements.get(mesh), start, stop, step));
}

inline Tensor rand(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                   const PlacementsArgument &placements, std::uint64_t seed) {
    return detail::result(mesh, mten_rand(mesh.get(), dtype, shape, placements.get(mesh), seed));
}

inline Tensor randn(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                    const PlacementsArgument &placements, std::uint64_t seed) {
    return detail::result(mesh, mten_randn(mesh.get(), dtype, shape, placements.get(mesh), seed));
}

/* From memory of any dtype, as in C. */

inline Tensor from_whole(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                         const PlacementsArgument &placements, const void *data) {
    return detail::result(mesh, mten_from_whole(mesh.get(), dtype, shape, placements.get(mesh), data));
}

inline Tensor from_local(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                         const PlacementsArgument &placements, const void *data, const Shape &local_shape) {
    return detail::result(mesh,
                          mten_from_local(mesh.get(), dtype, shape, placements.get(mesh), data, local_shape));
}

/* No strides means dense. */
inline Tensor wrap(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                   const PlacementsArgument &placements, void *data, const Shape &local_shape,
                   const std::int64_t *strides = nullptr) {
    return detail::result(
        mesh, mten_wrap(mesh.get(), dtype, shape, placements.get(mesh), data, local_shape, strides));
}

namespace detail {

/* This rank's box if that has `count` elements. Otherwise a shape for which the C call fails on all ranks,
 * where an exception on this one would leave the others waiting. */
inline Shape local_shape(const Mesh &mesh, const Shape &shape, const mten_placements &placements,
                         std::size_t count) {
    mten_box box{};
    bool known = mten_mesh_box(mesh.get(), shape, placements, mesh.context().rank(), &box) == MTEN_OK;
    return known && static_cast<std::size_t>(Shape(box.shape).numel()) == count ? Shape(box.shape)
                                                                                : Shape(count);
}

/* The values as an array in memory, which a vector of bool is not. */
template <class T>
decltype(auto) as_array(const std::vector<T> &values) {
    if constexpr (std::is_same_v<T, bool>)
        return std::vector<std::uint8_t>(values.begin(), values.end());
    else
        return values;
}

} // namespace detail

/* From dense memory of a C++ type. A wrong count of elements on one rank fails the call on all. */

template <class T>
Tensor from_whole(const Mesh &mesh, const Shape &shape, const PlacementsArgument &placements,
                  const std::vector<T> &values) {
    bool fits = values.size() == static_cast<std::size_t>(shape.numel());
    mten_tensor *tensor = mten_from_whole(mesh.get(), dtype_of<T>(), shape, placements.get(mesh),
                                          fits ? detail::as_array(values).data() : nullptr);
    if (!tensor && !fits && mten_last_status(mesh.context().get()) == MTEN_ERROR_ARGUMENT)
        detail::refuse("from_whole: " + std::to_string(values.size()) + " values do not make the shape " +
                       to_string(shape));
    return detail::result(mesh, tensor);
}

template <class T>
Tensor from_local(const Mesh &mesh, const Shape &shape, const PlacementsArgument &placements,
                  const std::vector<T> &values) {
    mten_placements raw = placements.get(mesh);
    return from_local(mesh, dtype_of<T>(), shape, raw, detail::as_array(values).data(),
                      detail::local_shape(mesh, shape, raw, values.size()));
}

template <class T>
Tensor wrap(const Mesh &mesh, const Shape &shape, const PlacementsArgument &placements, T *data,
            std::size_t count) {
    mten_placements raw = placements.get(mesh);
    return wrap(mesh, dtype_of<T>(), shape, raw, data, detail::local_shape(mesh, shape, raw, count));
}

using GrowableOptions = Options<mten_growable_options>;

inline Tensor growable(const Tensor &first, int dim,
                       const mten_growable_options &options = GrowableOptions()) {
    return detail::result(first, mten_growable(first.get(), dim, &options));
}

inline Tensor growable_empty(const Mesh &mesh, mten_dtype dtype, const Shape &shape,
                             const PlacementsArgument &placements, int dim,
                             const mten_growable_options &options = GrowableOptions()) {
    return detail::result(mesh,
                          mten_growable_empty(mesh.get(), dtype, shape, placements.get(mesh), dim, &options));
}

} // namespace meshten

#endif
