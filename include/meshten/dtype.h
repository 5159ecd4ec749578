/* Element types, scalars and devices. All calls here are local. */
#ifndef MESHTEN_DTYPE_H
#define MESHTEN_DTYPE_H

#include <meshten/status.h>

#include <stdbool.h>
#include <stdint.h>

/* Zero is no dtype. A bool is one byte, 0 or 1. */
typedef enum mten_dtype {
    MTEN_NO_DTYPE = 0,
    MTEN_F64 = 1,
    MTEN_F32 = 2,
    MTEN_BF16 = 3,
    MTEN_F16 = 4,
    MTEN_I64 = 5,
    MTEN_I32 = 6,
    MTEN_I16 = 7,
    MTEN_I8 = 8,
    MTEN_U8 = 9,
    MTEN_BOOL = 10
} mten_dtype;

/* "f32" and so on, or "unknown". The text is static. */
MTEN_API const char *mten_dtype_name(mten_dtype dtype);
/* The dtype of that name in any letter case, or MTEN_NO_DTYPE. */
MTEN_API mten_dtype mten_dtype_parse(const char *name);
/* The bytes of one element, or 0 for what is not a dtype. */
MTEN_API int64_t mten_dtype_bytes(mten_dtype dtype);

typedef enum mten_scalar_kind {
    MTEN_SCALAR_BOOL = 1,
    MTEN_SCALAR_INT = 2,
    MTEN_SCALAR_FLOAT = 3
} mten_scalar_kind;

/* A number with no dtype of its own: in type promotion only its kind counts. */
typedef struct mten_scalar {
    mten_scalar_kind kind;
    int64_t i; /* the value of a bool or an int */
    double f;  /* the value of a float; for the other kinds, the nearest double */
} mten_scalar;

static inline mten_scalar mten_bool(bool value) {
    mten_scalar scalar = {MTEN_SCALAR_BOOL, value ? 1 : 0, value ? 1.0 : 0.0};
    return scalar;
}

static inline mten_scalar mten_int(int64_t value) {
    mten_scalar scalar = {MTEN_SCALAR_INT, value, (double)value};
    return scalar;
}

static inline mten_scalar mten_float(double value) {
    mten_scalar scalar = {MTEN_SCALAR_FLOAT, 0, value};
    return scalar;
}

typedef enum mten_device {
    MTEN_DEVICE_DEFAULT = 0, /* for a context, CUDA if every rank has it; for a mesh, the context's device */
    MTEN_DEVICE_CPU = 1,
    MTEN_DEVICE_CUDA = 2
} mten_device;

#endif
