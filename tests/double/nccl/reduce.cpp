// NCCL's reductions, with the habits that callers must not be surprised by: parts are combined round a ring
// from a place that depends on the count, not in rank order, 16-bit floats are rounded at every step, and
// minimum and maximum drop NaN.
#include "core/floats.h"
#include "nccl/comm.h"

namespace sim {
namespace {

// Calls `visit` with a value of the element type, and one of the type that arithmetic on it is done in.
template <class Visit>
void with_type(int type, Visit visit) {
    switch (type) {
    case ncclInt8: return visit(int8_t{}, uint64_t{});
    case ncclUint8: return visit(uint8_t{}, uint64_t{});
    case ncclInt32: return visit(int32_t{}, uint64_t{});
    case ncclUint32: return visit(uint32_t{}, uint64_t{});
    case ncclInt64: return visit(int64_t{}, uint64_t{});
    case ncclUint64: return visit(uint64_t{}, uint64_t{});
    case ncclFloat16: return visit(Half{}, float{});
    case ncclBfloat16: return visit(Bfloat16{}, float{});
    case ncclFloat32: return visit(float{}, float{});
    case ncclFloat64: return visit(double{}, double{});
    default: return;
    }
}

template <class T, class Wide>
T combine(int op, T a, T b) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): integers of either sign are meant to wrap
    const auto x = static_cast<Wide>(a), y = static_cast<Wide>(b);
    if (op != ncclMin && op != ncclMax) return static_cast<T>(op == ncclProd ? x * y : x + y);
    if constexpr (std::is_integral_v<T>)
        return (a < b) == (op == ncclMin) ? a : b;
    else
        return __builtin_isnan(y) || (op == ncclMin ? x < y : x > y) ? a : b;
}

// An average scales floats before the sum, and divides integers after it.
template <class T, class Wide>
T reduce_element(int op, const std::vector<std::string> &pieces, size_t index, size_t last) {
    const size_t ranks = pieces.size();
    T total{};
    for (size_t step = 1; step <= ranks; step++) {
        auto part = load_as<T>(&pieces[(last + step) % ranks][index * sizeof(T)]);
        if constexpr (!std::is_integral_v<T>)
            if (op == ncclAvg)
                part = static_cast<T>(static_cast<Wide>(part) * (1 / static_cast<Wide>(ranks)));
        total = step == 1 ? part : combine<T, Wide>(op, total, part);
    }
    if constexpr (std::is_integral_v<T>)
        if (op == ncclAvg && ranks > 1) total = static_cast<T>(total / static_cast<decltype(+total)>(ranks));
    return total;
}

} // namespace

size_t type_bytes(int type) {
    size_t bytes = 0;
    with_type(type, [&](auto element, auto) { bytes = sizeof element; });
    return bytes;
}

void reduce(const Call &call, const std::vector<std::string> &pieces, int owner, char *out) {
    const size_t chunk = (call.count + pieces.size() - 1) / pieces.size();
    with_type(call.type, [&](auto element, auto wide) {
        for (size_t i = 0; i < call.count; i++)
            store_as(out + i * sizeof element,
                     reduce_element<decltype(element), decltype(wide)>(
                         call.op, pieces, i, owner < 0 ? i / chunk : static_cast<size_t>(owner) + i / chunk));
    });
}

} // namespace sim
