/* A picture of a layout for a terminal: the tensor as a grid of boxes, each with the ranks that hold it. */
#ifndef PLACEMENT_DRAW_H
#define PLACEMENT_DRAW_H

#include "placement/layout.h"

/* Stays within about 100 columns and 40 lines for any mesh, by leaving out the middle. */
void layout_draw(const struct layout *layout, struct text *text);

#endif
