/* Lazy mode: ops build a graph, which is optimised and run when a value is needed.
 *
 * A tensor's shape, dtype and layout are known at once, and so are check errors. Collective reads and
 * mten_sync run what they need; the local ones (mten_tensor_read_local, mten_view_acquire) refuse a pending
 * tensor. Every tensor that still has a handle then gets its value, so end the scope of the intermediate ones
 * first. An op on a tensor that is wrapped, or has a writable view, runs at once; in lazy mode all ranks must
 * hold such a view alike. */
#ifndef MESHTEN_LAZY_H
#define MESHTEN_LAZY_H

#include <meshten/tensor.h>

/* Collective. Turning it off runs the graph. */
MTEN_API mten_status mten_context_set_lazy(mten_context *context, bool lazy);
/* Local. */
MTEN_API bool mten_context_is_lazy(const mten_context *context);

/* Collective. Submits the work that these tensors need, and no other; it does not wait for a GPU. */
MTEN_API mten_status mten_evaluate(int count, mten_tensor *const *tensors);

/* Local. Whether the tensor's work has yet to be submitted. After mten_sync that is so only for the middle
 * one of two redistributions that were merged, which is computed if it is ever used. */
MTEN_API bool mten_tensor_is_pending(const mten_tensor *tensor);

typedef enum mten_graph_format { MTEN_GRAPH_TEXT = 0, MTEN_GRAPH_DOT = 1 } mten_graph_format;

/* Local. Writes the pending ops, as text or for Graphviz. */
MTEN_API mten_status mten_graph_print(mten_context *context, mten_graph_format format, FILE *file);

#endif
