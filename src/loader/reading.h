/* reading.h: what screening has found on one date, and how ranks put their findings together. */
#pragma once
#include "checks/screen.h"

/* Ranks that read the same date share out its variables, and this says which share is a rank's. It screens
 * the whole fields of its own variables. Of the others it decodes and screens only the values at its points.
 * Zeroed, it stands for one rank alone. */
typedef struct {
    int index, count;
} tl_screener;

/* The caller sets the time and the screener, and zeroes the rest. */
typedef struct {
    int64_t time;
    bool made; /* screening has run */
    uint32_t checksums[TL_PARTS];
    tl_damage damage;    /* the first that was found */
    int passed;          /* how many checks came before that, those left to other screeners included */
    double *with_values; /* [part, variable], or NULL. An entry gains 1 if its field is not all NaN */
    tl_screener screener;
} tl_reading;

/* Adds another screener's reading of the same date. Once all are joined, the result is the reading that one
 * rank alone would make. */
void tl_reading_join(tl_reading *reading, const tl_reading *other);
/* Fills in the readings that other ranks have made. Each is made by one rank, and zeroed on the others. */
void tl_reading_share(tl_ctx *ctx, tl_reading *readings, size_t count);
