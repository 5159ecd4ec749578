/* Checks a product without the library's matmul, and in far less time than the product takes. */
#ifndef CHECK_H
#define CHECK_H

#include <meshten/meshten.h>

struct verdict {
    bool passed;
    double error, limit;   /* of the worst row of C, relative to that row's size */
    int64_t unjudged_rows; /* not finite, and rightly so; their finite elements are not checked */
};

/* Collective; every rank gets the same verdict. Gives NULL, or why no check could be made. */
const char *check_product(mten_context *context, mten_tensor *a, mten_tensor *b, mten_tensor *c,
                          struct verdict *verdict);

#endif
