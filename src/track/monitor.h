/* monitor.h: the machine's load, under the names that fill MLflow's "System metrics" tab. */
#pragma once
#include "kernels/device.h"
#include "track/journal.h"

/* Start it zeroed. */
typedef struct {
    double logged_at, busy, total;
} tl_monitor;

/* Logs at most every ten seconds. `folder` chooses the disk. */
void tl_monitor_log(tl_ctx *ctx, tl_monitor *monitor, tl_journal *journal, int64_t step, const char *folder,
                    tl_placement on);
