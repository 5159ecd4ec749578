/* Making a collective public call known to the controller and the observers. */
#include "tensor/entry.h"

#include "tensor/observer.h"

/* The servers must have the call before an observer causes traffic. */
static mten_status make_known(mten_context *context, const struct entry *entry) {
    if (context->control.forward && context->control.depth == 0)
        TRY(context->control.forward(context, entry));
    for (struct observer *observer = context->observers; observer; observer = observer->next)
        if (observer->entered) TRY(observer->entered(observer, entry));
    return MTEN_OK;
}

mten_status context_enter_as(mten_context *context, const struct entry *entry) {
    TRY(context_enter_local(context));
    mten_status status = context->observers ? make_known(context, entry) : MTEN_OK;
    if (status == MTEN_OK) return MTEN_OK;
    return context_leave(context, entry->call ? entry->call->op->name : "op stream", status);
}

mten_status entry_begin(mten_context *context, const struct entry *entry) {
    TRY(context_enter_as(context, entry));
    context->control.depth++;
    return context_leave(context, NULL, MTEN_OK);
}

mten_status entry_end(mten_context *context, mten_status status) {
    context->control.depth--;
    return status;
}

mten_status entry_refuse_controller(mten_context *context, const char *name, const char *advice) {
    if (!context->control.forward || context->control.depth > 0) return MTEN_OK;
    return context_report(context, name,
                          FAIL_ARGUMENT(&context->error, "a single controller cannot call it; %s", advice));
}
