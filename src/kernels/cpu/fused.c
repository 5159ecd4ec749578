/* The table of the layers' kernels. */
#include "kernels/cpu/fused.h"

static const struct cpu_fused_kernel *const table[FUSED_KIND_COUNT] = {
    [FUSED_NORM] = &cpu_norm,
    [FUSED_NORM_BACKWARD] = &cpu_norm_backward,
    [FUSED_EMBEDDING] = &cpu_embedding,
    [FUSED_EMBEDDING_BACKWARD] = &cpu_embedding_backward,
    [FUSED_LOGIT_SUMS] = &cpu_logit_sums,
    [FUSED_ATTENTION] = &cpu_attention,
    [FUSED_ATTENTION_BACKWARD] = &cpu_attention,
};

int64_t cpu_fused_workspace(struct kernels *kernels, const struct fused_call *call) {
    struct vectors vectors = vectors_of(kernels, call);
    const struct cpu_fused_kernel *kernel = table[call->options.kind];
    return kernel->workspace_bytes ? kernel->workspace_bytes(&vectors, call) : 0;
}

mten_status cpu_fused(struct kernels *kernels, const struct fused_call *call, void *workspace,
                      struct error *error) {
    (void)error;
    struct vectors vectors = vectors_of(kernels, call);
    kernels->counters->kernels++;
    table[call->options.kind]->run(&vectors, call, workspace);
    return MTEN_OK;
}
