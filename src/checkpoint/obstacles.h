/* obstacles.h: what tlkit cannot reproduce of a file. They are listed in its description, under "obstacles",
 * each with what it "stops", its "cause" and a "remedy". */
#pragma once
#include "checkpoint/checkpoint.h"

/* What stops forecasts stops everything. */
typedef enum { TL_STOPS_FORECASTS, TL_STOPS_TRAINING, TL_STOPS_NEW_GRAPHS } tl_stops;

/* Adds an obstacle, unless the list has it already. `remedy` may be NULL. */
void tl_obstacles_add(json_t *description, tl_stops stops, const char *cause, const char *remedy);
/* Turns the context's error, if there is one, into an obstacle to forecasts. Returns whether there was one.
 */
bool tl_obstacles_catch(tl_ctx *ctx, json_t *description);
size_t tl_obstacles_count(const json_t *description, tl_stops stops);
/* Fails, and names the first obstacles, if any of them stops forecasts. */
void tl_obstacles_refuse(tl_ctx *ctx, const tl_checkpoint *checkpoint);

/* Like tl_checkpoint_read, but also returns a file that cannot forecast. Of such a checkpoint, only the path,
 * kind, description and open file may be used. Defined in open.c. */
tl_checkpoint *tl_checkpoint_examine(tl_ctx *ctx, const char *path);
/* Whether the file is named as a checkpoint, or starts like one, so that its faults are those of one. */
bool tl_checkpoint_is_meant(tl_ctx *ctx, const char *path);
