/* The calls whose allocations test_allocations.c fails. Each sample doubles a tensor in its own way. */
#ifndef ROBUST_SAMPLES_H
#define ROBUST_SAMPLES_H

#include <meshten/meshten.h>

enum { SAMPLE_LENGTH = 5 };

struct subject {
    mten_context *context;
    mten_mesh *mesh;
    mten_tensor *x; /* f32 1 to SAMPLE_LENGTH, sharded */
    bool doubled;   /* the call that changes x has succeeded */

    /* Made once, also if the sample is run again. */
    mten_optimizer *optimizer;
    bool added;
    mten_custom *custom;
};

/* Writes the files that the samples read. */
bool samples_prepare(void);

bool sample_ops(struct subject *subject);
bool sample_redistribution(struct subject *subject);
bool sample_lazy(struct subject *subject);
bool sample_training(struct subject *subject);
bool sample_custom(struct subject *subject);
bool sample_checkpoint(struct subject *subject);
bool sample_offload(struct subject *subject);
bool sample_dlpack(struct subject *subject);
bool sample_program(struct subject *subject);

#endif
