/* How much more memory this process can touch before the kernel would kill it. */
#ifndef DEVICE_CPU_HOST_ROOM_H
#define DEVICE_CPU_HOST_ROOM_H

#include <stdint.h>

/* The least of the machine's available memory and swap, and of what each control group around the process has
 * left. Cached files count as room. It reads several files, so it is too slow to ask for each small block. */
int64_t host_room_bytes(void);

#endif
