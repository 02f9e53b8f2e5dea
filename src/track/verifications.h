/* verifications.h: the results of tl-verify that a run keeps, each in a folder under verifications/, and
 * their way to MLflow. Each has a journal of its own, since a trainer may be writing the run's. */
#pragma once
#include "track/delivery.h"

typedef struct {
    const char *name; /* of letters, digits, - and _ */
    int64_t step;     /* of the weights that were verified */
    tl_row *rows;     /* their keys follow TL_VERIFY_KEYS and the name */
    size_t n_rows;
    const char *report, *csv; /* paths */
} tl_verification;

/* Stores it in a run's folder, and returns its name there. A server's metric cannot change, so it gets a
 * number after its name if the run has other scores under that one. */
const char *tl_verifications_add(tl_ctx *ctx, const char *folder, const tl_verification *verification);
/* Sends what the server lacks of those whose weights the run has not abandoned. Returns the number of rows.
 */
size_t tl_verifications_deliver(tl_ctx *ctx, const tl_delivery *delivery);
