/* What every fragment in the manual may take for granted. */
#include <meshten/meshten.h>

#include <inttypes.h>

extern mten_context *context;
extern mten_mesh *mesh;
extern mten_tensor *x, *w;
