/* Reads the room that is left from /proc and from either version of the control groups. */
#include "device/cpu/host_room.h"

#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

enum { PATH_BYTES = 1024 };

struct hierarchy {
    const char *mark; /* what precedes the group's path in /proc/self/cgroup */
    const char *root, *limit, *usage, *active_files, *inactive_files;
};

static const struct hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "}};

/* The number on the first line that begins with `key`, or -1. */
static int64_t read_number(const char *folder, const char *name, const char *key) {
    char path[2 * PATH_BYTES], line[128];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return -1;
    int64_t number = -1;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0) continue;
        char *start = line + strlen(key), *end;
        int64_t found = strtoll(start, &end, 10);
        if (end != start) number = found;
        break;
    }
    fclose(file);
    return number;
}

static int64_t machine_room(void) {
    struct sysinfo machine;
    int64_t kib = read_number("/proc", "meminfo", "MemAvailable:");
    if (kib >= 0) return (kib + max_i64(read_number("/proc", "meminfo", "SwapFree:"), 0)) << 10;
    if (sysinfo(&machine) != 0) return INT64_MAX;
    return ((int64_t)machine.totalram + (int64_t)machine.totalswap) * machine.mem_unit;
}

static int64_t lower_to_group(const struct hierarchy *hierarchy, const char *folder, int64_t room) {
    int64_t limit = read_number(folder, hierarchy->limit, "");
    if (limit < 0) return room;
    int64_t left = limit - max_i64(read_number(folder, hierarchy->usage, ""), 0);
    if (left >= room) return room;
    left += max_i64(read_number(folder, "memory.stat", hierarchy->active_files), 0);
    left += max_i64(read_number(folder, "memory.stat", hierarchy->inactive_files), 0);
    return min_i64(room, left);
}

/* Any group on the way up may have the limit. In a container only the root may exist, as its own group. */
static int64_t lower_to_groups(const struct hierarchy *hierarchy, const char *group, int64_t room) {
    char folder[PATH_BYTES];
    snprintf(folder, sizeof folder, "%s%.*s", hierarchy->root, (int)strcspn(group, "\n"), group);
    for (;;) {
        room = lower_to_group(hierarchy, folder, room);
        char *slash = strrchr(folder + strlen(hierarchy->root), '/');
        if (!slash) return room;
        *slash = '\0';
    }
}

int64_t host_room_bytes(void) {
    int64_t room = machine_room();
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return room;
    for (char line[PATH_BYTES]; fgets(line, sizeof line, file);)
        for (int i = 0; i < COUNT_OF(hierarchies); i++) {
            const char *mark = strstr(line, hierarchies[i].mark);
            if (mark) room = lower_to_groups(&hierarchies[i], mark + strlen(hierarchies[i].mark), room);
        }
    fclose(file);
    return max_i64(room, 0);
}
