/* What it takes to work on tensors of one device, bundled for the layers above. */
#ifndef OFFLOAD_BACKEND_H
#define OFFLOAD_BACKEND_H

#include "comm/comm.h"
#include "kernels/kernels.h"
#include "offload/buffer.h"

struct backend {
    enum space space; /* of its tensors */
    struct device *device;
    struct kernels *kernels;
    struct memory *memory;
    struct comm *comm;
    const struct settings *settings;
};

#endif
