/* Placements, as values and as arguments. */
#ifndef MESHTEN_CPP_PLACEMENT_HPP
#define MESHTEN_CPP_PLACEMENT_HPP

#include <meshten/cpp/state.hpp>

#include <initializer_list>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace meshten {

/* An mten_placement that owns its list of lengths. */
struct Placement {
    mten_placement_kind kind = MTEN_REPLICATE;
    mten_reduce reduce = MTEN_SUM;
    int dim = 0, order = 0;
    std::vector<std::int64_t> lengths;

    friend bool operator==(const Placement &a, const Placement &b) {
        return std::tie(a.kind, a.reduce, a.dim, a.order, a.lengths) ==
               std::tie(b.kind, b.reduce, b.dim, b.order, b.lengths);
    }

    friend bool operator!=(const Placement &a, const Placement &b) {
        return !(a == b);
    }
};

/* One for each axis of a mesh. */
using Placements = std::vector<Placement>;

inline Placement replicate() {
    return {};
}

inline Placement partial(mten_reduce reduce = MTEN_SUM) {
    return {MTEN_PARTIAL, reduce, 0, 0, {}};
}

inline Placement shard(int dim) {
    return {MTEN_SHARD, MTEN_SUM, dim, 0, {}};
}

inline Placement shard_ordered(int dim, int order) {
    return {MTEN_SHARD, MTEN_SUM, dim, order, {}};
}

inline Placement shard_lengths(int dim, std::vector<std::int64_t> lengths) {
    return {MTEN_SHARD, MTEN_SUM, dim, 0, std::move(lengths)};
}

namespace detail {

/* The result borrows the lists of lengths. */
inline mten_placements to_c(const Placements &placements) {
    if (placements.size() > MTEN_MAX_AXES)
        refuse("a mesh has at most " + std::to_string(MTEN_MAX_AXES) + " axes, so there cannot be " +
               std::to_string(placements.size()) + " placements");
    mten_placements raw{};
    for (const Placement &each : placements)
        raw.axis[raw.count++] = {each.kind,
                                 each.reduce,
                                 each.dim,
                                 each.order,
                                 count_of(each.lengths),
                                 each.lengths.empty() ? nullptr : each.lengths.data()};
    return raw;
}

inline Placements from_c(const mten_placements &raw) {
    Placements placements;
    for (int axis = 0; axis < raw.count; axis++) {
        const mten_placement &each = raw.axis[axis];
        placements.push_back(
            {each.kind, each.reduce, each.dim, each.order, {each.lengths, each.lengths + each.length_count}});
    }
    return placements;
}

} // namespace detail

/* "S(0),R" */
inline std::string to_string(const Placements &placements) {
    mten_placements raw = detail::to_c(placements);
    std::int64_t bytes = mten_placements_format(raw, nullptr, 0);
    std::string text(static_cast<std::size_t>(bytes < 0 ? 0 : bytes), '\0');
    if (bytes < 0 || mten_placements_format(raw, text.data(), bytes + 1) < 0) throw std::bad_alloc();
    return text;
}

/* What calls take: "S(0),R", {shard(0), replicate()}, Placements, or MTEN_PLACE(...). The context keeps every
 * list of lengths that it reads from text, so in a loop use the result of Context::parse_placements. */
class PlacementsArgument {
  public:
    PlacementsArgument(const char *text) : text_(text ? text : "") {}

    PlacementsArgument(std::string text) : text_(std::move(text)) {}

    PlacementsArgument(Placements placements) : list_(std::move(placements)) {}

    PlacementsArgument(std::initializer_list<Placement> placements) : list_(placements) {}

    PlacementsArgument(const mten_placements &placements) : raw_(placements) {}

    /* For a C call. The lists of lengths hold while this object and the context do. */
    template <class T>
    mten_placements get(const detail::Handle<T> &of_context) const {
        if (!text_) return raw_ ? *raw_ : detail::to_c(list_);
        detail::State &state = *detail::Access::state(of_context);
        mten_placements parsed{};
        mten_status status = mten_placements_parse(state.context, text_->c_str(), &parsed);
        if (status != MTEN_OK) state.check(status);
        return parsed;
    }

  private:
    std::optional<std::string> text_;
    std::optional<mten_placements> raw_;
    Placements list_;
};

} // namespace meshten

#endif
