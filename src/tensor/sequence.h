/* Entering public calls in the journal, by which ranks find out that they disagree. A collective call is
 * entered once it has passed its checks, and before its traffic. A local call never is. */
#ifndef TENSOR_SEQUENCE_H
#define TENSOR_SEQUENCE_H

#include "comm/journal.h"
#include "tensor/call.h"
#include "tensor/handle.h"

/* `recipe` is NULL for a command. */
void sequence_note_op(mten_context *context, const struct call *call, const struct recipe *recipe);

/* A call that is not an op. The name lasts as long as the context, and `tensor` may be NULL. */
struct journal_entry *sequence_note(mten_context *context, const char *name, const mten_tensor *tensor);

#endif
