/* The text form of placements: "S(0),R,P(sum)", in full "S(0,order=1,lengths=3+0+2)". */
#ifndef PLACEMENT_NOTATION_H
#define PLACEMENT_NOTATION_H

#include "placement/layout.h"

/* Takes spaces and any letter case, brackets round the list, the words Shard, Replicate and Partial, and P
 * alone for P(sum). Lengths are taken from `arena`. */
mten_status placements_parse(const char *text, struct arena *arena, mten_placements *placements,
                             struct error *error);

/* Both write the shortest text that reads back to the same thing. The first survives any field values. */
void placements_write(const mten_placements *placements, struct text *text);
void layout_write(const struct layout *layout, struct text *text);

/* "sum" and so on, or "unknown". */
const char *placement_reduce_name(mten_reduce reduce);

#endif
