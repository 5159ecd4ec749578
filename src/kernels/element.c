/* Reads and writes one element of any dtype in host memory, which need not be aligned. */
#include "kernels/kernels.h"
#include "kernels/scalar.h"
#include "kernels/scalar_table.h"

#include <string.h>

/* One row of SCALAR_CASTS. */
static void convert(mten_dtype to_dtype, void *to, mten_dtype from_dtype, const void *from) {
#define AS_CASE(to_row, from_row, result, argument, expression)                                              \
    case SCALAR_KEY(to_row, from_row): {                                                                     \
        argument a;                                                                                          \
        memcpy(&a, from, sizeof a);                                                                          \
        result value = (result)(expression);                                                                 \
        memcpy(to, &value, sizeof value);                                                                    \
        break;                                                                                               \
    }
    switch (SCALAR_KEY(to_dtype, from_dtype)) {
        SCALAR_CASTS(AS_CASE)
    default: break;
    }
}

mten_scalar element_load(mten_dtype dtype, const void *address) {
    uint64_t computed = 0;
    convert(dtype_compute(dtype), &computed, dtype, address);
    if (dtype_is_float(dtype)) {
        double value = 0;
        convert(MTEN_F64, &value, dtype_compute(dtype), &computed);
        return mten_float(value);
    }
    int64_t value = 0;
    convert(MTEN_I64, &value, dtype_compute(dtype), &computed);
    return dtype == MTEN_BOOL ? mten_bool(value != 0) : mten_int(value);
}

void element_store(mten_dtype dtype, void *address, mten_scalar value) {
    if (value.kind == MTEN_SCALAR_FLOAT)
        convert(dtype, address, MTEN_F64, &value.f);
    else
        convert(dtype, address, MTEN_I64, &value.i);
}
