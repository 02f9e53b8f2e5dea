#include "base/memory.h"

#include "base/file.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>

/* Far more than any machine has, and far from overflowing an int64_t. */
static const double most_bytes = 0x1p60;

void tl_return_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 1 << 17);
    malloc_trim(0);
}

void tl_keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

typedef struct {
    void *start;
    size_t size;
} mapping;

static void unmap(void *object)
{
    const mapping *m = object;
    munmap(m->start, m->size);
}

void *tl_memory_map(tl_ctx *ctx, int64_t bytes)
{
    if (!tl_ok(ctx))
        return NULL;

    mapping *m = TL_NEW(ctx, mapping, 1);
    m->size = (size_t)TL_MAX(bytes, 1);
    m->start = mmap(NULL, m->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!tl_require(ctx, m->start != MAP_FAILED, "cannot reserve %s: %s; lower train.memory_limit",
                    tl_bytes_label(bytes).text, strerror(errno)))
        return NULL;

    madvise(m->start, m->size, MADV_HUGEPAGE);
    tl_own(ctx, m, unmap);
    return m->start;
}

/* The number after the label in a file of /proc or /sys, or infinity if there is none. */
static double number_in(const char *path, const char *label)
{
    double value = INFINITY;
    tl_file_read_numbers(path, label, &value, 1);
    return value;
}

static int64_t own_bytes(const char *key)
{
    double kibibytes = number_in("/proc/self/status", key);
    return isinf(kibibytes) ? 0 : (int64_t)kibibytes * 1024;
}

int64_t tl_resident_bytes(void)
{
    return own_bytes("VmRSS:");
}

/* getrusage would count the parent's memory at the time of the fork. */
int64_t tl_peak_resident_bytes(void)
{
    return own_bytes("VmHWM:");
}

/* Returns the least memory limit of a cgroup and those above it. The line, from /proc/self/cgroup, is
 * "id:controllers:path", and names no controllers in version 2 of cgroups. */
static double cgroup_limit(tl_ctx *ctx, const char *root, char *line)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = line;
    if (!group || (*controllers && !strstr(controllers, "memory")))
        return INFINITY;

    const char *file = *controllers ? "memory.limit_in_bytes" : "memory.max";
    double least = INFINITY;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        const char *path = tl_format(ctx, "%s/sys/fs/cgroup/%s%s/%s", root, controllers, group, file);
        least = fmin(least, number_in(path, ""));
    }
    return least;
}

int64_t tl_available_bytes(tl_ctx *ctx, const char *root)
{
    tl_scope scope = tl_scope_open(ctx);
    double free_kibibytes = number_in(tl_format(ctx, "%s/proc/meminfo", root), "MemAvailable:");
    double own_kibibytes = number_in(tl_format(ctx, "%s/proc/self/status", root), "RssAnon:");
    double least = 1024 * (free_kibibytes + own_kibibytes);

    FILE *groups = fopen(tl_format(ctx, "%s/proc/self/cgroup", root), "re");
    if (groups) {
        char line[4096];
        while (fgets(line, sizeof line, groups))
            least = fmin(least, cgroup_limit(ctx, root, line));
        fclose(groups);
    }

    tl_scope_close(ctx, scope);
    return (int64_t)fmin(least, most_bytes);
}

/* The bytes of a unit such as "B", "GB", "GiB" or "G", in any case; 0 if it is none. */
static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgt";
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (!prefix)
        return strcasecmp(unit, "b") == 0 ? 1 : 0;

    double power = (double)(prefix - prefixes) + 1;
    const char *rest = unit + 1;
    if (strcasecmp(rest, "b") == 0)
        return pow(1000, power);
    if (!*rest || strcasecmp(rest, "i") == 0 || strcasecmp(rest, "ib") == 0)
        return pow(1024, power);
    return 0;
}

int64_t tl_bytes_parse(const char *text)
{
    char *unit;
    double number = strtod(text, &unit);
    double bytes = number * unit_bytes(unit + strspn(unit, " "));
    return bytes >= 1 && bytes <= most_bytes ? (int64_t)bytes : 0;
}

tl_label tl_bytes_label(int64_t bytes)
{
    tl_label label;
    double mebibytes = (double)bytes / (1 << 20);
    if (mebibytes < 1024)
        snprintf(label.text, sizeof label.text, "%.0f MiB", mebibytes);
    else
        snprintf(label.text, sizeof label.text, "%.*f GiB", mebibytes < 10240 ? 2 : 1, mebibytes / 1024);
    return label;
}
