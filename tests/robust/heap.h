/* The linker sends the library's allocations here, where one can be made to fail and all are counted. */
#ifndef ROBUST_HEAP_H
#define ROBUST_HEAP_H

#include <stdint.h>

/* Makes the Nth allocation from now on fail, once; 0 is off. Returns what was left of the former count. */
int64_t heap_fail_at(int64_t count);

int64_t heap_live_blocks(void);

/* Before any use of Jansson, which is not linked statically. */
void heap_serve_jansson(void);

#endif
