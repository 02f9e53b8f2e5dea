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

void *tl_map(tl_ctx *ctx, int64_t bytes)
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

/* Infinity if there is none. */
static double number_in(const char *path, const char *label)
{
    double value = INFINITY;
    tl_read_numbers(path, label, &value, 1);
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

/* A line of /proc/self/cgroup is "id:controllers:path", with no controllers in version 2. */
static double cgroup_limit(tl_ctx *ctx, const char *root, char *line)
{
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    double least = INFINITY;
    if (!line || (*controllers && !strstr(controllers, "memory")))
        return least;
    for (char *end = line + strcspn(line, "\n"); end; end = strrchr(line, '/')) {
        *end = '\0';
        least = fmin(least, number_in(tl_format(ctx, "%s/sys/fs/cgroup/%s%s/memory.%s", root, controllers,
                                                line, *controllers ? "limit_in_bytes" : "max"),
                                      ""));
    }
    return least;
}

int64_t tl_available_bytes(tl_ctx *ctx, const char *root)
{
    tl_scope scope = tl_scope_open(ctx);
    double least = 1024 * (number_in(tl_format(ctx, "%s/proc/meminfo", root), "MemAvailable:") +
                           number_in(tl_format(ctx, "%s/proc/self/status", root), "RssAnon:"));
    FILE *file = fopen(tl_format(ctx, "%s/proc/self/cgroup", root), "re");
    for (char line[4096]; file && fgets(line, sizeof line, file);)
        least = fmin(least, cgroup_limit(ctx, root, line));
    if (file)
        fclose(file);
    tl_scope_close(ctx, scope);
    return (int64_t)fmin(least, 0x1p60);
}

int64_t tl_bytes_parse(const char *text)
{
    static const char prefixes[] = "kmgt";
    char *unit;
    double value = strtod(text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    const char *rest = prefix ? unit + 1 : unit;
    bool decimal = strcasecmp(rest, "b") == 0;
    if (!decimal && !(prefix && (!*rest || strcasecmp(rest, "i") == 0 || strcasecmp(rest, "ib") == 0)))
        return 0;
    value *= prefix ? pow(decimal ? 1000 : 1024, (double)(prefix - prefixes) + 1) : 1;
    return value >= 1 && value <= 0x1p60 ? (int64_t)value : 0;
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
