/* The meaning of kernels in plain, slow arithmetic that shares nothing with the library. */
#ifndef KERNELS_TEST_REFERENCE_H
#define KERNELS_TEST_REFERENCE_H

#include "kernels/kernels.h"

/* Holds every value of every dtype exactly. */
typedef long double number;

number reference_load(mten_dtype dtype, const void *address);
/* `value` is one that the dtype holds. */
void reference_store(mten_dtype dtype, void *address, number value);

number reference_cast(mten_dtype dtype, number value);

/* The distance between neighbouring floats at `value`. */
number reference_ulp(mten_dtype dtype, number value);

/* An op from MAP_NEG on, over a compute type, rounded to that type. */
number reference_op(enum map_op op, mten_dtype dtype, number a, number b);

/* Gives the value of each instruction, for one element of the inputs. No random numbers. */
void reference_map(const struct map *map, const number *inputs, const mten_scalar *scalars, number *values);

/* One step of a reduction over a compute type, and where it starts for any dtype. */
number reference_fold(mten_reduce reduce, mten_dtype dtype, number total, number term);
number reference_identity(mten_reduce reduce, mten_dtype dtype);

/* Equal, with the same sign of zero, or both NaN. */
bool reference_same(number a, number b);

#endif
