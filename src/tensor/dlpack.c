/* Tensors from and to DLPack. */
#include "offload/loan.h"
#include "tensor/dlpack_abi.h"
#include "tensor/entry.h"
#include "tensor/handle.h"
#include "tensor/import.h"

#include <meshten/dlpack.h>

#include <stdlib.h>

static DLDataType describe_dtype(mten_dtype dtype) {
    static const uint8_t codes[] = {
        [MTEN_F64] = kDLFloat, [MTEN_F32] = kDLFloat,     [MTEN_BF16] = kDLBfloat, [MTEN_F16] = kDLFloat,
        [MTEN_I64] = kDLInt,   [MTEN_I32] = kDLInt,       [MTEN_I16] = kDLInt,     [MTEN_I8] = kDLInt,
        [MTEN_U8] = kDLUInt,   [MTEN_BOOL] = DL_CODE_BOOL};
    return (DLDataType){codes[dtype], (uint8_t)(8 * mten_dtype_bytes(dtype)), 1};
}

static DLDevice describe_device(const mten_context *context, const struct spec *spec) {
    if (spec->layout.mesh->device == MTEN_DEVICE_CPU) return (DLDevice){kDLCPU, 0};
    return (DLDevice){kDLCUDA, context->engine.cuda.device->ordinal};
}

/* ---- Import ---- */

struct arrival {
    struct user_memory memory; /* first, so that it leads back here */
    mten_shape shape;
    void *managed; /* NULL if there is none, and once a debt stands for it */
    void (*dispose)(void *managed);
    uint32_t major;
    const DLTensor *part; /* NULL if there is none, or it cannot be read */
    bool read_only;
};

static mten_status check_dtype(DLDataType given, mten_dtype wanted, struct error *error) {
    for (mten_dtype dtype = MTEN_F64; dtype <= MTEN_BOOL; dtype++) {
        DLDataType ours = describe_dtype(dtype);
        if (given.code != ours.code || given.bits != ours.bits || given.lanes != ours.lanes) continue;
        if (dtype == wanted) return MTEN_OK;
        return FAIL_ARGUMENT(error, "the part is %s, not %s", mten_dtype_name(dtype),
                             mten_dtype_name(wanted));
    }
    return FAIL_ARGUMENT(error, "no dtype is DLPack's type of code %d, %d bits and %d lanes", given.code,
                         given.bits, given.lanes);
}

/* Pinned memory suits both devices. Managed memory may fault on the host while a kernel runs. */
static mten_status check_device(DLDevice given, DLDevice ours, struct error *error) {
    bool on_cuda = ours.device_type == kDLCUDA;
    switch (given.device_type) {
    case kDLCUDAHost: return MTEN_OK;
    case kDLCPU:
        return on_cuda ? FAIL_ARGUMENT(error, "the part is on the CPU, and the mesh on CUDA") : MTEN_OK;
    case kDLCUDA:
    case kDLCUDAManaged:
        if (!on_cuda) return FAIL_ARGUMENT(error, "the part is on CUDA, and the mesh on the CPU");
        if (given.device_type == kDLCUDAManaged || given.device_id == ours.device_id) return MTEN_OK;
        return FAIL_ARGUMENT(error, "the part is on GPU %d, and this rank uses GPU %d", given.device_id,
                             ours.device_id);
    default:
        return FAIL_ARGUMENT(error,
                             "the part is on DLPack's device type %d, which is neither the CPU nor CUDA",
                             (int)given.device_type);
    }
}

/* Fills in the memory, which is then checked as for mten_wrap. */
static mten_status read_part(struct arrival *arrival, struct error *error) {
    struct user_memory *memory = &arrival->memory;
    const DLTensor *part = arrival->part;
    if (!arrival->managed) return FAIL_ARGUMENT(error, "the part is NULL");
    if (!part)
        return FAIL_ARGUMENT(error, "the part is of DLPack version %u, not %d", arrival->major, DL_MAJOR);
    TRY(check_dtype(part->dtype, memory->spec->dtype, error));
    TRY(check_device(part->device, describe_device(memory->context, memory->spec), error));
    if (part->ndim < 0 || part->ndim > MTEN_MAX_DIMS)
        return FAIL_ARGUMENT(error, "the part has %d dims, and a tensor from 0 to %d", part->ndim,
                             MTEN_MAX_DIMS);
    if (part->ndim > 0 && !part->shape) return FAIL_ARGUMENT(error, "the part's shape is NULL");
    if (part->byte_offset > (uint64_t)PTRDIFF_MAX)
        return FAIL_ARGUMENT(error, "the part's byte offset is too large");
    arrival->shape.ndim = part->ndim;
    for (int dim = 0; dim < part->ndim; dim++)
        arrival->shape.length[dim] = part->shape[dim];
    memory->data = part->data ? (char *)part->data + part->byte_offset : NULL;
    memory->strides = part->strides;
    return MTEN_OK;
}

/* Collective. A write must be refused by all ranks or by none. */
static mten_status agree_on_read_only(mten_context *context, bool mine, bool *any) {
    int size = context->engine.rank_count;
    bool *all = malloc((size_t)size * sizeof *all);
    mten_status status = all ? comm_all_gather(context->comm, &mine, all, sizeof mine, &context->error)
                             : FAIL_MEMORY(&context->error);
    for (int rank = 0; rank < size && status == MTEN_OK; rank++)
        *any |= all[rank];
    free(all);
    return status;
}

/* The last step, so that after any failure the part is still the call's to dispose of. */
static mten_status adopt(struct arrival *arrival, mten_tensor *tensor) {
    mten_context *context = tensor->context;
    struct buffer *buffer = tensor->value->shadow.buffer;
    TRY(agree_on_read_only(context, buffer && arrival->read_only, &tensor->read_only));
    if (!buffer) return MTEN_OK;
    TRY(debt_create(buffer, arrival->dispose, arrival->managed, &context->error));
    arrival->managed = NULL;
    return MTEN_OK;
}

static mten_status wrap_part(struct user_memory *memory, mten_tensor **tensor) {
    struct arrival *arrival = (struct arrival *)memory;
    TRY(import_wrap(memory, memory->spec->member ? read_part(arrival, &memory->context->error) : MTEN_OK,
                    tensor));
    mten_status status = adopt(arrival, *tensor);
    if (status == MTEN_OK) return MTEN_OK;
    mten_tensor_release(*tensor);
    *tensor = NULL;
    return status;
}

static mten_tensor *import_part(mten_mesh *mesh, mten_dtype dtype, const mten_shape *shape,
                                const mten_placements *placements, struct arrival *arrival) {
    arrival->memory.local_shape = &arrival->shape;
    mten_tensor *tensor =
        import_call("from_dlpack", wrap_part, mesh, dtype, shape, placements, &arrival->memory);
    if (arrival->managed) arrival->dispose(arrival->managed);
    return tensor;
}

static void dispose_plain(void *managed) {
    DLManagedTensor *plain = managed;
    if (plain->deleter) plain->deleter(plain);
}

static void dispose_versioned(void *managed) {
    struct dl_versioned *versioned = managed;
    if (versioned->deleter) versioned->deleter(versioned);
}

mten_tensor *mten_from_dlpack(mten_mesh *mesh, mten_dtype dtype, mten_shape shape, mten_placements placements,
                              struct DLManagedTensor *part) {
    struct arrival arrival = {
        .managed = part, .dispose = dispose_plain, .part = part ? &part->dl_tensor : NULL};
    return import_part(mesh, dtype, &shape, &placements, &arrival);
}

mten_tensor *mten_from_dlpack_versioned(mten_mesh *mesh, mten_dtype dtype, mten_shape shape,
                                        mten_placements placements, struct DLManagedTensorVersioned *part) {
    const struct dl_versioned *versioned = (const struct dl_versioned *)part;
    struct arrival arrival = {
        .managed = part, .dispose = dispose_versioned, .major = part ? versioned->major : 0};
    if (part && arrival.major == DL_MAJOR) {
        arrival.part = &versioned->tensor;
        arrival.read_only = versioned->flags & DL_FLAG_READ_ONLY;
    }
    return import_part(mesh, dtype, &shape, &placements, &arrival);
}

/* ---- Export ---- */

/* The consumer is given one of the two structs. */
struct parcel {
    DLManagedTensor plain;
    struct dl_versioned versioned;
    mten_view view;    /* has the lengths and strides */
    struct loan *loan; /* NULL if there are no elements */
};

static void free_parcel(struct parcel *parcel) {
    loan_return(parcel->loan);
    free(parcel);
}

static void delete_plain(DLManagedTensor *plain) {
    if (plain) free_parcel(plain->manager_ctx);
}

static void delete_versioned(struct dl_versioned *versioned) {
    if (versioned) free_parcel(versioned->manager);
}

static void label(struct parcel *parcel, const mten_tensor *tensor, mten_access access, void *address) {
    const struct spec *spec = tensor_spec(tensor);
    mten_view *view = &parcel->view;
    *view = value_view(spec, &tensor->value->shadow, address);
    if (!spec->member && view->shape.ndim == 0) view->shape = MTEN_SHAPE(0);
    if (!parcel->loan) strides_dense(&view->shape, view->strides);
    DLTensor part = {.data = parcel->loan ? view->data : NULL,
                     .device = describe_device(tensor->context, spec),
                     .ndim = view->shape.ndim,
                     .dtype = describe_dtype(spec->dtype),
                     .shape = view->shape.length,
                     .strides = view->strides};
    parcel->plain = (DLManagedTensor){part, parcel, delete_plain};
    parcel->versioned = (struct dl_versioned){
        DL_MAJOR, DL_MINOR, parcel, delete_versioned, access == MTEN_READ ? DL_FLAG_READ_ONLY : 0, part};
}

/* A writer leaves the tensor wrapped for good. In lazy mode that decides what runs, so it cannot end with a
 * deleter, which each rank calls at a time of its own. */
static mten_status pack(mten_tensor *tensor, mten_access access, struct parcel *parcel) {
    struct error *error = &tensor->context->error;
    if (access == MTEN_WRITE && tensor->growable)
        return FAIL_ARGUMENT(error,
                             "a growable tensor moves as it grows, so it can be exported only to read");
    TRY(handle_prepare_access(tensor, access));
    struct value *value = tensor->value;
    void *address = NULL;
    if (value->shadow.buffer && shape_elements(&value->shadow.shape) > 0)
        TRY(loan_create(value->shadow.buffer, access == MTEN_READ && !tensor->wrapped, &parcel->loan,
                        &address, error));
    if (access == MTEN_WRITE) tensor->wrapped = value->exposed = true;
    label(parcel, tensor, access, address);
    return MTEN_OK;
}

static struct parcel *export_part(mten_tensor *tensor, mten_access access) {
    static const char name[] = "to_dlpack";
    if (!tensor || handle_enter_for_access(tensor, name, access) != MTEN_OK) return NULL;
    struct parcel *parcel = calloc(1, sizeof *parcel);
    mten_status status = parcel ? pack(tensor, access, parcel) : FAIL_MEMORY(&tensor->context->error);
    context_leave_local(tensor->context, name, status);
    if (status == MTEN_OK) return parcel;
    free(parcel);
    return NULL;
}

struct DLManagedTensor *mten_to_dlpack(mten_tensor *tensor, mten_access access) {
    struct parcel *parcel = export_part(tensor, access);
    return parcel ? &parcel->plain : NULL;
}

struct DLManagedTensorVersioned *mten_to_dlpack_versioned(mten_tensor *tensor, mten_access access) {
    struct parcel *parcel = export_part(tensor, access);
    return parcel ? (struct DLManagedTensorVersioned *)&parcel->versioned : NULL;
}
