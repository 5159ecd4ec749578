/* What the library knows about dtypes: their kinds and how they promote. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include "base/error.h"
#include "base/text.h"

#include <meshten/dtype.h>

enum { DTYPE_END = MTEN_BOOL + 1 }; /* the length of a table indexed by dtype */

/* For messages. */
#define DTYPE_NAMES "f64, f32, bf16, f16, i64, i32, i16, i8, u8, bool"

static inline bool dtype_is_float(mten_dtype dtype) {
    return dtype >= MTEN_F64 && dtype <= MTEN_F16;
}

/* bool, int or float; a higher kind can stand for a lower one. */
static inline mten_scalar_kind dtype_kind(mten_dtype dtype) {
    return dtype_is_float(dtype) ? MTEN_SCALAR_FLOAT
           : dtype == MTEN_BOOL  ? MTEN_SCALAR_BOOL
                                 : MTEN_SCALAR_INT;
}

/* The type that arithmetic on `dtype` is done in: f64, f32, i64 or i32. */
static inline mten_dtype dtype_compute(mten_dtype dtype) {
    if (dtype == MTEN_F64 || dtype == MTEN_I64) return dtype;
    return dtype_is_float(dtype) ? MTEN_F32 : MTEN_I32;
}

mten_status dtype_check(mten_dtype dtype, struct error *error);

/* The smallest dtype that holds both, by PyTorch's table. MTEN_NO_DTYPE gives way to the other. */
mten_dtype dtype_promote(mten_dtype a, mten_dtype b);

/* Refuses a scalar that an element of `dtype` cannot hold. Rounding a float to a float is no loss. */
mten_status dtype_check_fits(mten_dtype dtype, mten_scalar scalar, struct error *error);

/* Writes a scalar briefly, as an operand in a message. */
void scalar_write(mten_scalar scalar, struct text *text);

/* "cpu" or "cuda". */
const char *device_name(mten_device device);

#endif
