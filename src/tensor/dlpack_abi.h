/* What DLPack 1 adds to its older headers, which distributions still ship. With a newer header it is checked.
 */
#ifndef TENSOR_DLPACK_ABI_H
#define TENSOR_DLPACK_ABI_H

#include <dlpack/dlpack.h>

enum { DL_MAJOR = 1, DL_MINOR = 0, DL_CODE_BOOL = 6, DL_FLAG_READ_ONLY = 1 };

/* A DLManagedTensorVersioned. In another major version only the fields up to the deleter are the same. */
struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    DLTensor tensor;
};

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
#define DL_SAME_PLACE(ours, theirs)                                                                          \
    (offsetof(struct dl_versioned, ours) == offsetof(DLManagedTensorVersioned, theirs))
_Static_assert(DL_SAME_PLACE(major, version.major) && DL_SAME_PLACE(minor, version.minor) &&
                   DL_SAME_PLACE(manager, manager_ctx) && DL_SAME_PLACE(deleter, deleter) &&
                   DL_SAME_PLACE(flags, flags) && DL_SAME_PLACE(tensor, dl_tensor),
               "the versioned struct differs from DLPack's");
_Static_assert(DL_CODE_BOOL == (int)kDLBool && DL_FLAG_READ_ONLY == DLPACK_FLAG_BITMASK_READ_ONLY,
               "the constants differ from DLPack's");
#endif

#endif
