/* Scalars, shapes, dims and options: C structs with constructors, which C calls take as they are. */
#ifndef MESHTEN_CPP_VALUES_HPP
#define MESHTEN_CPP_VALUES_HPP

#include <meshten/cpp/error.hpp>
#include <meshten/dtype.h>
#include <meshten/shape.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

namespace meshten {
namespace detail {

template <class T>
inline constexpr bool is_integer = std::is_integral_v<T> && !std::is_same_v<T, bool>;

template <class... T>
using if_integers = std::enable_if_t<(sizeof...(T) > 0) && (is_integer<T> && ...), int>;

template <class To, class From>
To narrow(From value) {
    using Limits = std::numeric_limits<To>;
    bool fits = static_cast<std::uintmax_t>(value) <= static_cast<std::uintmax_t>(Limits::max());
    if constexpr (std::is_signed_v<From>)
        if (value < 0) fits = static_cast<std::intmax_t>(value) >= static_cast<std::intmax_t>(Limits::min());
    if (!fits) refuse("the integer " + std::to_string(value) + " is out of range");
    return static_cast<To>(value);
}

/* Fills the list of a shape or of dims, and gives its length. */
template <class To, class From>
int fill_list(To *list, const std::vector<From> &values) {
    if (values.size() > MTEN_MAX_DIMS)
        refuse("a tensor has at most " + std::to_string(MTEN_MAX_DIMS) + " dims, not " +
               std::to_string(values.size()));
    std::transform(values.begin(), values.end(), list, narrow<To, From>);
    return static_cast<int>(values.size());
}

template <class T>
constexpr mten_dtype find_dtype() {
    if (std::is_same_v<T, double>) return MTEN_F64;
    if (std::is_same_v<T, float>) return MTEN_F32;
    if (std::is_same_v<T, bool>) return MTEN_BOOL;
    if (std::is_same_v<T, std::uint8_t>) return MTEN_U8;
    if (std::is_same_v<T, std::int8_t>) return MTEN_I8;
    if (std::is_same_v<T, std::int16_t>) return MTEN_I16;
    if (std::is_same_v<T, std::int32_t>) return MTEN_I32;
    return std::is_same_v<T, std::int64_t> || std::is_same_v<T, long long> ? MTEN_I64 : MTEN_NO_DTYPE;
}

} // namespace detail

/* The dtype of a C++ type. None stands for MTEN_BF16 or MTEN_F16. */
template <class T>
constexpr mten_dtype dtype_of() {
    constexpr mten_dtype dtype = detail::find_dtype<std::remove_cv_t<T>>();
    static_assert(dtype != MTEN_NO_DTYPE, "meshten has no dtype for this type");
    return dtype;
}

namespace detail {

template <class T>
void expect_dtype(mten_dtype dtype) {
    if (dtype != dtype_of<T>())
        refuse(std::string("the elements are ") + mten_dtype_name(dtype) + ", not " +
               mten_dtype_name(dtype_of<T>()));
}

} // namespace detail

/* Any bool, integer or float. An integer that int64_t cannot hold is refused. */
class Scalar : public mten_scalar {
  public:
    Scalar(const mten_scalar &scalar) : mten_scalar(scalar) {}

    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
    Scalar(T value) : mten_scalar(from(value)) {}

    /* As static_cast, but a value outside the range of an integer T is refused. */
    template <class T>
    T to() const {
        static_assert(std::is_arithmetic_v<T>, "a scalar is a bool, an integer or a float");
        if constexpr (!detail::is_integer<T>) {
            return kind == MTEN_SCALAR_FLOAT ? static_cast<T>(f) : static_cast<T>(i);
        } else {
            if (kind != MTEN_SCALAR_FLOAT) return detail::narrow<T>(i);
            if (!(f >= -0x1p63 && f < 0x1p63))
                detail::refuse(std::to_string(f) + " is out of an integer's range");
            return detail::narrow<T>(static_cast<std::int64_t>(f));
        }
    }

  private:
    template <class T>
    static mten_scalar from(T value) {
        if constexpr (std::is_same_v<T, bool>)
            return mten_bool(value);
        else if constexpr (std::is_integral_v<T>)
            return mten_int(detail::narrow<std::int64_t>(value));
        else
            return mten_float(static_cast<double>(value));
    }
};

/* {rows, columns}, of any integer types; {} is 0-d. */
class Shape : public mten_shape {
  public:
    Shape() : mten_shape() {}

    Shape(const mten_shape &shape) : mten_shape(shape) {}

    template <class... T, detail::if_integers<T...> = 0>
    Shape(T... lengths) : Shape(mten_shape{int{sizeof...(T)}, {detail::narrow<std::int64_t>(lengths)...}}) {}

    template <class T, detail::if_integers<T> = 0>
    Shape(const std::vector<T> &lengths) : mten_shape() {
        ndim = detail::fill_list(length, lengths);
    }

    /* A negative dim counts from the end. */
    std::int64_t operator[](int dim) const {
        if (dim < -ndim || dim >= ndim)
            detail::refuse("a shape of " + std::to_string(ndim) + " dims has no dim " + std::to_string(dim));
        return length[dim < 0 ? dim + ndim : dim];
    }

    const std::int64_t *begin() const noexcept {
        return length;
    }

    const std::int64_t *end() const noexcept {
        return length + ndim;
    }

    std::int64_t numel() const noexcept {
        std::uint64_t elements = 1; /* a shape that no tensor has may overflow */
        for (std::int64_t each : *this)
            elements *= static_cast<std::uint64_t>(each);
        return static_cast<std::int64_t>(elements);
    }

    friend bool operator==(const Shape &a, const Shape &b) noexcept {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }

    friend bool operator!=(const Shape &a, const Shape &b) noexcept {
        return !(a == b);
    }
};

/* "[3,4]" */
inline std::string to_string(const Shape &shape) {
    std::string text;
    for (std::int64_t length : shape)
        text += (text.empty() ? "" : ",") + std::to_string(length);
    return "[" + text + "]";
}

/* One dim, or {0, -1}. A reduction takes {} as every dim. */
class Dims : public mten_dims {
  public:
    Dims() : mten_dims() {}

    Dims(const mten_dims &dims) : mten_dims(dims) {}

    template <class... T, detail::if_integers<T...> = 0>
    Dims(T... dims) : Dims(mten_dims{int{sizeof...(T)}, {detail::narrow<int>(dims)...}}) {}

    template <class T, detail::if_integers<T> = 0>
    Dims(const std::vector<T> &dims) : mten_dims() {
        count = detail::fill_list(dim, dims);
    }
};

/* A C struct of options, with its size set and the rest at the defaults. */
template <class T>
struct Options : T {
    Options() : T() {
        this->size = sizeof(T);
    }
};

} // namespace meshten

#endif
