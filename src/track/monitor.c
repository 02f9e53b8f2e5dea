#include "track/monitor.h"

#include "base/file.h"
#include "base/memory.h"

#include <math.h>
#include <sys/statvfs.h>

static void log_value(tl_ctx *ctx, tl_journal *journal, int64_t step, const char *name, double value)
{
    if (isfinite(value))
        tl_journal_log(ctx, journal, tl_format(ctx, "system/%s", name), step, round(value * 10) / 10);
}

/* The load since the previous call; the first call has nothing to compare with. */
static void log_processor(tl_ctx *ctx, tl_monitor *monitor, tl_journal *journal, int64_t step)
{
    /* The columns of /proc/stat, which count the ticks that the processors have spent in each state. */
    enum { IDLE = 3, WAITING, STATES = 8 };
    double ticks[STATES] = {0}, total = 0;
    tl_file_read_numbers("/proc/stat", "cpu ", ticks, STATES);
    for (int i = 0; i < STATES; i++)
        total += ticks[i];
    double busy = total - ticks[IDLE] - ticks[WAITING];

    if (monitor->logged_at > 0)
        log_value(ctx, journal, step, "cpu_utilization_percentage",
                  100 * (busy - monitor->busy) / (total - monitor->total));
    *monitor = (tl_monitor){.logged_at = tl_clock(), .busy = busy, .total = total};
}

static void log_memory(tl_ctx *ctx, tl_journal *journal, int64_t step, tl_placement on)
{
    double total = 0, available = 0; /* KiB */
    tl_file_read_numbers("/proc/meminfo", "MemTotal:", &total, 1);
    tl_file_read_numbers("/proc/meminfo", "MemAvailable:", &available, 1);

    log_value(ctx, journal, step, "system_memory_usage_megabytes", (total - available) * 1024 / 1e6);
    log_value(ctx, journal, step, "system_memory_usage_percentage", 100 * (total - available) / total);
    log_value(ctx, journal, step, "process_peak_memory_megabytes", (double)tl_peak_resident_bytes() / 1e6);
    if (on.device == TS_CUDA)
        log_value(ctx, journal, step, "gpu_0_memory_usage_megabytes", (double)tl_device_peak_bytes(on) / 1e6);
}

static void log_disk(tl_ctx *ctx, tl_journal *journal, int64_t step, const char *folder)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return;

    double used = (double)(disk.f_blocks - disk.f_bfree) * (double)disk.f_frsize;
    double left = (double)disk.f_bavail * (double)disk.f_frsize;
    log_value(ctx, journal, step, "disk_usage_megabytes", used / 1e6);
    log_value(ctx, journal, step, "disk_available_megabytes", left / 1e6);
    log_value(ctx, journal, step, "disk_usage_percentage", 100 * used / (used + left));
}

void tl_monitor_log(tl_ctx *ctx, tl_monitor *monitor, tl_journal *journal, int64_t step, const char *folder,
                    tl_placement on)
{
    enum { INTERVAL_SECONDS = 10 };
    if (monitor->logged_at > 0 && tl_clock() < monitor->logged_at + INTERVAL_SECONDS)
        return;

    log_processor(ctx, monitor, journal, step);
    log_memory(ctx, journal, step, on);
    log_disk(ctx, journal, step, folder);
}
