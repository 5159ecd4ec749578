/* Getting at a tensor's elements: copies to host memory, and views. */
#include "offload/paging.h"
#include "tensor/entry.h"
#include "tensor/sequence.h"

#include <inttypes.h>

/* Running the graph is collective, so a local call cannot do it. */
static mten_status refuse_pending(const struct value *value, struct error *error) {
    return value->node ? FAIL_ARGUMENT(error, "the tensor is pending; call mten_evaluate on all ranks first")
                       : MTEN_OK;
}

static mten_status copy_out(mten_context *context, const struct value *value, void *data, int64_t bytes) {
    TRY(refuse_pending(value, &context->error));
    const struct spec *spec = value->spec;
    if (spec->member && !value->shadow.buffer)
        return FAIL(&context->error, MTEN_ERROR_POISONED,
                    "an earlier failure left the tensor with no value: %s", context->poison.message);
    int64_t needed = spec->member ? shape_bytes(&spec->box.shape, spec->dtype) : 0;
    if (needed > 0 && (!data || bytes < needed))
        return FAIL_ARGUMENT(&context->error, "%s%s takes %" PRId64 " bytes, and there is room for %" PRId64,
                             mten_dtype_name(spec->dtype), shape_text(&spec->box.shape).text, needed,
                             data ? bytes : 0);
    TRY(shadow_read(engine_backend(&context->engine, spec), &value->shadow, data, &context->error));
    if (!value->stale) return MTEN_OK;
    return FAIL(&context->error, MTEN_ERROR_DATA,
                "the data was read, but lacks the in-place ops that an earlier failure cut off");
}

/* The whole value is the user's to find room for, so it lies outside the budget. */
static mten_status gather_on_host(mten_tensor *tensor, const char *name, struct value **whole) {
    mten_context *context = tensor->context;
    const struct mesh *world;
    TRY(context_world_mesh(context, MTEN_DEVICE_CPU, &world));
    TRY(engine_evaluate(&context->engine, 1, &tensor->value, &context->error));
    memory_set_outside(context->memory, true);
    mten_status status =
        value_redistribute(context, name, tensor->value, world, &MTEN_PLACE(mten_replicate()), whole);
    memory_set_outside(context->memory, false);
    return status;
}

/* A rank's own mistake is found only after the traffic, so that the ranks stay in step. */
static mten_status read_whole(mten_tensor *tensor, const char *name, void *data, int64_t bytes) {
    mten_context *context = tensor->context;
    struct value *whole = tensor->host_copy;
    sequence_note(context, name, tensor);
    if (!whole) {
        TRY(gather_on_host(tensor, name, &whole));
        /* Under a budget, copies that no limit counts are not kept. */
        if (context->engine.graph.lazy && !tensor->value->exposed &&
            context->settings.least_budget_bytes == 0)
            tensor->host_copy = whole;
    }
    mten_status status = engine_check_data(&context->engine, &context->error);
    if (status == MTEN_OK && (data || bytes != 0)) status = copy_out(context, whole, data, bytes);
    if (whole != tensor->host_copy) value_release(whole);
    return status;
}

static mten_status enter_to_read(enum entry_kind kind, mten_tensor *tensor) {
    return context_enter_as(tensor->context, &(struct entry){kind, .tensor_count = 1, .tensors = &tensor});
}

mten_status mten_tensor_read(mten_tensor *tensor, void *data, int64_t bytes) {
    if (!tensor) return MTEN_ERROR_ARGUMENT;
    TRY(enter_to_read(ENTRY_READ, tensor));
    return context_leave(tensor->context, "read", read_whole(tensor, "read", data, bytes));
}

mten_status mten_tensor_read_local(mten_tensor *tensor, void *data, int64_t bytes) {
    if (!tensor) return MTEN_ERROR_ARGUMENT;
    TRY(context_enter_to_read(tensor->context));
    return context_leave_local(tensor->context, "read_local",
                               copy_out(tensor->context, tensor->value, data, bytes));
}

static mten_status read_item(mten_tensor *tensor, mten_scalar *value) {
    const struct spec *spec = tensor_spec(tensor);
    struct error *error = &tensor->context->error;
    if (shape_elements(&spec->layout.shape) != 1)
        return FAIL_ARGUMENT(error, "a tensor of shape %s is not one element",
                             shape_text(&spec->layout.shape).text);
    max_align_t element;
    TRY(read_whole(tensor, "item", &element, sizeof element));
    if (!value) return FAIL_ARGUMENT(error, "the place for the value is NULL");
    *value = element_load(spec->dtype, &element);
    return MTEN_OK;
}

mten_status mten_tensor_item(mten_tensor *tensor, mten_scalar *value) {
    if (!tensor) return MTEN_ERROR_ARGUMENT;
    TRY(enter_to_read(ENTRY_ITEM, tensor));
    return context_leave(tensor->context, "item", read_item(tensor, value));
}

/* Gives the tensor a value and storage that nothing else sees. */
static mten_status unshare(mten_tensor *tensor) {
    struct value *value = tensor->value, *own;
    if (value->references == 1 && (!value->shadow.buffer || shadow_is_writable(&value->shadow)))
        return MTEN_OK;
    struct error *error = &tensor->context->error;
    struct shadow copy;
    TRY(shadow_clone(engine_backend(&tensor->context->engine, value->spec), &value->shadow, &copy, error));
    TRY(value_create(value->spec, &copy, &own, error));
    value_release(value);
    tensor->value = own;
    return MTEN_OK;
}

mten_status handle_enter_for_access(mten_tensor *tensor, const char *name, mten_access access) {
    if (access == MTEN_WRITE)
        TRY(entry_refuse_controller(tensor->context, name, "it could write rank 0's part alone"));
    return context_enter_local(tensor->context);
}

mten_status handle_prepare_access(mten_tensor *tensor, mten_access access) {
    struct error *error = &tensor->context->error;
    if (access != MTEN_READ && access != MTEN_WRITE)
        return FAIL_ARGUMENT(error, "%d is not an access", (int)access);
    TRY(refuse_pending(tensor->value, error));
    if (access == MTEN_READ) return MTEN_OK;
    TRY(handle_check_writable(tensor));
    handle_touch(tensor);
    return tensor->value->exposed ? MTEN_OK : unshare(tensor);
}

static mten_status acquire(mten_tensor *tensor, mten_access access, mten_view *view) {
    struct error *error = &tensor->context->error;
    if (!view) return FAIL_ARGUMENT(error, "the place for the view is NULL");
    if (tensor->view != VIEW_NONE)
        return FAIL_ARGUMENT(error, "the tensor has a view already; release that first");
    TRY(handle_prepare_access(tensor, access));
    struct value *value = tensor->value;
    void *address = NULL;
    if (value->shadow.buffer) TRY(buffer_fix(value->shadow.buffer, &address, error));
    /* A reader's own reference is what keeps in-place ops off the storage. */
    tensor->acquired = access == MTEN_READ ? buffer_retain(value->shadow.buffer) : value->shadow.buffer;
    tensor->view = access == MTEN_READ ? VIEW_READ : VIEW_WRITE;
    value->exposed |= access == MTEN_WRITE;
    *view = value_view(value->spec, &value->shadow, address);
    return MTEN_OK;
}

mten_status mten_view_acquire(mten_tensor *tensor, mten_access access, mten_view *view) {
    if (!tensor) return MTEN_ERROR_ARGUMENT;
    TRY(handle_enter_for_access(tensor, "view_acquire", access));
    return context_leave_local(tensor->context, "view_acquire", acquire(tensor, access, view));
}

void handle_drop_view(mten_tensor *tensor) {
    if (tensor->acquired) buffer_unfix(tensor->acquired);
    if (tensor->view == VIEW_READ) buffer_release(tensor->acquired);
    if (tensor->view == VIEW_WRITE) tensor->value->exposed = tensor->wrapped;
    tensor->acquired = NULL;
    tensor->view = VIEW_NONE;
}

mten_status mten_view_release(mten_tensor *tensor) {
    if (!tensor) return MTEN_ERROR_ARGUMENT;
    mten_context *context = tensor->context;
    TRY(context_enter_local(context));
    mten_status status =
        tensor->view == VIEW_NONE ? FAIL_ARGUMENT(&context->error, "the tensor has no view") : MTEN_OK;
    handle_drop_view(tensor);
    return context_leave(context, "view_release", status);
}
