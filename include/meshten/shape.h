/* Shapes, lists of dims, and boxes. They are small and passed by value. */
#ifndef MESHTEN_SHAPE_H
#define MESHTEN_SHAPE_H

#include <stdint.h>

#define MTEN_MAX_DIMS 8

typedef struct mten_shape {
    int ndim;
    int64_t length[MTEN_MAX_DIMS];
} mten_shape;

/* Dims of a tensor. A negative one counts from the end. */
typedef struct mten_dims {
    int count;
    int dim[MTEN_MAX_DIMS];
} mten_dims;

/* The part of a tensor that a rank holds: `shape` elements, from the global index `start`. */
typedef struct mten_box {
    mten_shape shape;
    int64_t start[MTEN_MAX_DIMS];
} mten_box;

#define MTEN_NINTH_(a, b, c, d, e, f, g, h, ninth, ...) ninth
#define MTEN_COUNT_(...) MTEN_NINTH_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#ifdef __cplusplus
#define MTEN_LITERAL_(type, ...) (type{__VA_ARGS__})
#else
#define MTEN_LITERAL_(type, ...) ((type){__VA_ARGS__})
#endif

/* MTEN_SHAPE(4096, 1024), and the shape of a 0-d tensor. */
#define MTEN_SHAPE(...) MTEN_LITERAL_(mten_shape, MTEN_COUNT_(__VA_ARGS__), {__VA_ARGS__})
#define MTEN_SHAPE_0D MTEN_LITERAL_(mten_shape, 0, {0})

/* MTEN_DIMS(0, -1), and the empty list, which a reduction takes as every dim. */
#define MTEN_DIMS(...) MTEN_LITERAL_(mten_dims, MTEN_COUNT_(__VA_ARGS__), {__VA_ARGS__})
#define MTEN_ALL_DIMS MTEN_LITERAL_(mten_dims, 0, {0})

#endif
