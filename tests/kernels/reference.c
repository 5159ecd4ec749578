/* Plain references: floats by scaling and rintl, integers in 128 bits. */
#include "kernels/reference.h"

#include <float.h>
#include <math.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any i64");

/* Digits of the significand, and the exponent that overflows. */
static const struct {
    int digits, limit;
} formats[DTYPE_END] = {
    [MTEN_F64] = {53, 1024}, [MTEN_F32] = {24, 128}, [MTEN_BF16] = {8, 128}, [MTEN_F16] = {11, 16}};

number reference_ulp(mten_dtype dtype, number value) {
    int lowest = 2 - formats[dtype].limit, exponent = value == 0 ? lowest : ilogbl(value);
    return ldexpl(1, (exponent < lowest ? lowest : exponent) - formats[dtype].digits + 1);
}

static number wrap(mten_dtype dtype, __int128 value) {
    __int128 modulus = (__int128)1 << (8 * mten_dtype_bytes(dtype));
    value &= modulus - 1;
    return (number)(dtype != MTEN_U8 && value >= modulus / 2 ? value - modulus : value);
}

number reference_cast(mten_dtype dtype, number value) {
    if (dtype == MTEN_BOOL) return value != 0;
    if (!dtype_is_float(dtype)) {
        if (isnan(value)) return 0;
        return wrap(dtype, value > INT64_MAX ? INT64_MAX : value < INT64_MIN ? INT64_MIN : (int64_t)value);
    }
    if (!isfinite(value)) return value;
    number ulp = reference_ulp(dtype, value), rounded = rintl(value / ulp) * ulp;
    return rounded != 0 && ilogbl(rounded) >= formats[dtype].limit ? copysignl(INFINITY, value) : rounded;
}

static number decode_half(mten_dtype dtype, uint16_t bits) {
    int shift = formats[dtype].digits - 1, limit = formats[dtype].limit;
    int field = (bits & 0x7fff) >> shift, fraction = bits & ((1 << shift) - 1);
    number magnitude = field == 2 * limit - 1 ? (fraction ? NAN : INFINITY)
                       : field == 0           ? ldexpl(fraction, 2 - limit - shift)
                                              : ldexpl(fraction + (1 << shift), field + 1 - limit - shift);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t encode_half(mten_dtype dtype, number value) {
    int shift = formats[dtype].digits - 1, limit = formats[dtype].limit, bits = (2 * limit - 1) << shift;
    if (isnan(value)) bits |= 1 << (shift - 1);
    if (isfinite(value)) {
        number ulp = reference_ulp(dtype, value);
        bits = ((ilogbl(ulp) + shift + limit - 2) << shift) + (int)(fabsl(value) / ulp);
    }
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

number reference_load(mten_dtype dtype, const void *address) {
    switch (dtype) {
    case MTEN_F64: return *(const double *)address;
    case MTEN_F32: return *(const float *)address;
    case MTEN_BF16:
    case MTEN_F16: return decode_half(dtype, *(const uint16_t *)address);
    case MTEN_I64: return *(const int64_t *)address;
    case MTEN_I32: return *(const int32_t *)address;
    case MTEN_I16: return *(const int16_t *)address;
    case MTEN_I8: return *(const int8_t *)address;
    default: return *(const uint8_t *)address;
    }
}

void reference_store(mten_dtype dtype, void *address, number value) {
    switch (dtype) {
    case MTEN_F64: *(double *)address = (double)value; break;
    case MTEN_F32: *(float *)address = (float)value; break;
    case MTEN_BF16:
    case MTEN_F16: *(uint16_t *)address = encode_half(dtype, value); break;
    case MTEN_I64: *(int64_t *)address = (int64_t)value; break;
    case MTEN_I32: *(int32_t *)address = (int32_t)value; break;
    case MTEN_I16: *(int16_t *)address = (int16_t)value; break;
    case MTEN_I8: *(int8_t *)address = (int8_t)value; break;
    default: *(uint8_t *)address = (uint8_t)value;
    }
}

static __int128 floored_quotient(__int128 a, __int128 b) {
    __int128 quotient = a / b, product = quotient * b;
    return (b > 0 ? product > a : product < a) ? quotient - 1 : quotient;
}

static __int128 integer_power(__int128 a, __int128 b) {
    if (b < 0) return a == 1 || a == -1 ? integer_power(a, -b) : 0;
    if (b == 0) return 1;
    uint64_t root = (uint64_t)integer_power(a, b / 2), square = root * root;
    return b % 2 ? (uint64_t)(square * (uint64_t)a) : square;
}

static __int128 integer_op(enum map_op op, int64_t bits, __int128 a, __int128 b) {
    __int128 scale = (__int128)1 << (b < 0 || b > bits ? bits : b);
    switch (op) {
    case MAP_NEG: return -a;
    case MAP_ABS: return a < 0 ? -a : a;
    case MAP_ADD: return a + b;
    case MAP_SUB: return a - b;
    case MAP_MUL: return a * b;
    case MAP_FLOOR_DIV: return b ? floored_quotient(a, b) : 0;
    case MAP_MOD: return b ? a - floored_quotient(a, b) * b : 0;
    case MAP_POW: return integer_power(a, b);
    case MAP_NOT: return -a - 1;
    case MAP_AND: return a & b;
    case MAP_OR: return a | b;
    case MAP_XOR: return a ^ b;
    case MAP_LSHIFT: return a * scale;
    default: return floored_quotient(a, scale);
    }
}

static number float_floor_div(number a, number b) {
    if (b == 0) return a / b;
    if (isinf(a)) return NAN;
    return isinf(b) && a * b < 0 ? -1 : floorl(a / b);
}

/* Sums and products go through double: rounding twice is harmless from there to f32, but not from a long
 * double to f64. */
static number float_op(enum map_op op, number a, number b) {
    const number pi = 3.14159265358979323846L;
    switch (op) {
    case MAP_NEG: return -a;
    case MAP_ABS: return fabsl(a);
    case MAP_ADD: return (double)a + (double)b;
    case MAP_SUB: return (double)a - (double)b;
    case MAP_MUL: return (double)a * (double)b;
    case MAP_DIV: return (double)a / (double)b;
    case MAP_SQRT: return sqrt((double)a);
    case MAP_FLOOR_DIV: return float_floor_div(a, b);
    case MAP_MOD: return fmodl(a, b) * b < 0 ? (double)fmodl(a, b) + (double)b : fmodl(a, b);
    case MAP_POW: return isinf(a) ? pow((double)a, (double)b) : powl(a, b); /* x87 powl errs at -inf */
    case MAP_EXP: return expl(a);
    case MAP_LOG: return logl(a);
    case MAP_RSQRT: return 1 / sqrtl(a);
    case MAP_TANH: return tanhl(a);
    case MAP_SIGMOID: return 1 / (1 + expl(-a));
    case MAP_ERF: return erfl(a);
    case MAP_SIN: return sinl(a);
    case MAP_COS: return cosl(a);
    case MAP_FLOOR: return floorl(a);
    case MAP_CEIL: return ceill(a);
    case MAP_SILU: return a * (1 / (1 + expl(-a)));
    case MAP_GELU: return a / 2 * erfcl(-a / sqrtl(2));
    default: return a / 2 * (1 + tanhl(sqrtl(2 / pi) * (a + 0.044715L * a * a * a)));
    }
}

number reference_op(enum map_op op, mten_dtype dtype, number a, number b) {
    switch (op) {
    case MAP_LT: return a < b;
    case MAP_LE: return a <= b;
    case MAP_EQ: return a == b;
    case MAP_NE: return a != b;
    case MAP_MAXIMUM: return isnan(a) || isnan(b) ? NAN : a > b ? a : b;
    case MAP_MINIMUM: return isnan(a) || isnan(b) ? NAN : a < b ? a : b;
    default: break;
    }
    if (dtype_is_float(dtype)) return reference_cast(dtype, float_op(op, a, b));
    return wrap(dtype, integer_op(op, 8 * mten_dtype_bytes(dtype), (int64_t)a, (int64_t)b));
}

void reference_map(const struct map *map, const number *inputs, const mten_scalar *scalars, number *values) {
    for (int at = 0; at < map->count; at++) {
        enum map_op op = map->instructions[at].op;
        mten_dtype dtype = map->instructions[at].dtype;
        const uint8_t *argument = map->instructions[at].argument;
        if (op == MAP_LOAD || op == MAP_INDEX) {
            values[at] = inputs[*argument];
        } else if (op == MAP_SCALAR) {
            mten_scalar scalar = scalars[*argument];
            values[at] =
                reference_cast(dtype, scalar.kind == MTEN_SCALAR_FLOAT ? (number)scalar.f : scalar.i);
        } else if (op == MAP_CAST) {
            values[at] = reference_cast(dtype, values[*argument]);
        } else if (op == MAP_WHERE) {
            values[at] = values[argument[values[*argument] != 0 ? 1 : 2]];
        } else {
            values[at] = reference_op(op, dtype, values[*argument], values[argument[map_op_arity(op) - 1]]);
        }
    }
}

number reference_fold(mten_reduce reduce, mten_dtype dtype, number total, number term) {
    static const enum map_op ops[] = {[MTEN_SUM] = MAP_ADD,
                                      [MTEN_AVG] = MAP_ADD,
                                      [MTEN_MAX] = MAP_MAXIMUM,
                                      [MTEN_MIN] = MAP_MINIMUM,
                                      [MTEN_PROD] = MAP_MUL};
    return reference_op(ops[reduce], dtype, total, term);
}

number reference_identity(mten_reduce reduce, mten_dtype dtype) {
    static const number ranges[DTYPE_END][2] = {[MTEN_I64] = {INT64_MIN, INT64_MAX},
                                                [MTEN_I32] = {INT32_MIN, INT32_MAX},
                                                [MTEN_I16] = {-32768, 32767},
                                                [MTEN_I8] = {-128, 127},
                                                [MTEN_U8] = {0, 255},
                                                [MTEN_BOOL] = {0, 1}};
    if (reduce == MTEN_MAX) return dtype_is_float(dtype) ? -INFINITY : ranges[dtype][0];
    if (reduce == MTEN_MIN) return dtype_is_float(dtype) ? INFINITY : ranges[dtype][1];
    return reduce == MTEN_PROD;
}

bool reference_same(number a, number b) {
    return isnan(a) ? isnan(b) != 0 : a == b && !signbit(a) == !signbit(b);
}
