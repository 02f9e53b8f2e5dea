/* server_run.h: which run on the server stands for a run folder.
 *
 * MLflow can neither delete a metric nor move a run. So a run that has abandoned rows, or is wanted in
 * another experiment, is retired: it loses the tag by which we find it, and a new run takes its place. */
#pragma once
#include "track/delivery.h"

/* Finds, creates or replaces the server's run. Sets the delivery's run and run_id, and its state's "run_id",
 * "experiment_id" and "artifact_uri". `experiment` is a name that overrides the run's own choice, or NULL.
 * With `again`, a run that has been deleted on the server is sent as a new one. */
void tl_server_run_choose(tl_ctx *ctx, tl_delivery *delivery, const char *experiment, bool again);
/* Deletes the empty runs that requests have created after we stopped waiting for them. */
void tl_server_run_remove_twins(tl_ctx *ctx, const tl_delivery *delivery);
