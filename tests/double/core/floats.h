// Conversions between float and the 16-bit float types, rounding to nearest even.
#pragma once

#include <cstdint>
#include <cstring>

namespace sim {

template <class T>
T load_as(const void *from) {
    T value;
    memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void store_as(void *to, T value) {
    memcpy(to, &value, sizeof value);
}

template <class To, class From>
To bit_cast(From from) {
    return load_as<To>(&from);
}

// Keeps the top `kept` bits of the fraction.
inline float round_fraction(float value, int kept) {
    if (value != value) return bit_cast<float>(0x7fffffffU);
    const auto bits = bit_cast<uint32_t>(value);
    const uint32_t unit = 1U << (23 - kept);
    return bit_cast<float>((bits + unit / 2 - 1 + (bits / unit & 1)) & ~(unit - 1));
}

struct Bfloat16 {
    uint16_t bits;

    Bfloat16() = default;
    explicit Bfloat16(float value)
        : bits(static_cast<uint16_t>(bit_cast<uint32_t>(round_fraction(value, 7)) >> 16)) {}
    explicit operator float() const {
        return bit_cast<float>(uint32_t{bits} << 16);
    }
};

struct Half {
    uint16_t bits;

    Half() = default;
    explicit Half(float value) {
        const float size = __builtin_fabsf(value);
        uint32_t rest = value != value ? 0x7fff : 0x7c00;
        if (size < 0x1p-14F)
            rest = static_cast<uint32_t>(__builtin_rintf(size * 0x1p24F));
        else if (size < 65520)
            rest = (bit_cast<uint32_t>(round_fraction(size, 10)) >> 13) - (112 << 10);
        bits = static_cast<uint16_t>((bit_cast<uint32_t>(value) >> 16 & 0x8000) | rest);
    }
    explicit operator float() const {
        const uint32_t rest = bits & 0x7fffU;
        const float size = rest >= 0x7c00 ? bit_cast<float>(rest << 13 | 0x7f800000)
                                          : bit_cast<float>(rest << 13) * 0x1p112F;
        return bits & 0x8000 ? -size : size;
    }
};

} // namespace sim
