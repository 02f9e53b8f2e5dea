/* progress.h: what a run tells its caller while it trains. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef enum { TL_AFTER_UPDATE, TL_AFTER_VALIDATION } tl_progress_event;

/* The strings last until the callback returns. */
typedef struct {
    tl_progress_event event;
    const char *run_id;
    const char *stage;      /* NULL if the recipe has no stages */
    int64_t step, steps;    /* the updates that are done, and train.steps */
    double loss;            /* of the latest update's batch; NaN before the run's first update */
    double rate;            /* the learning rate of that update; NaN before it */
    double validation_loss; /* of the latest validation; NaN if there has been none */
} tl_run_progress;

/* Called on rank 0 only, on the thread that trains. If it returns true, all ranks save and stop as they would
 * on a signal: the run can be resumed, and no later stage starts. */
typedef bool tl_progress_callback(const tl_run_progress *progress, void *payload);
