/* stored.h: one model's forecasts in GRIB, netCDF or Zarr files, by start, lead and member. Names, units,
 * winds and sums are those of any dataset from files. */
#pragma once
#include "dataset/cutout.h"
#include "dataset/variable.h"
#include "forecast/terrain.h"
#include "verify/request.h"

typedef struct tl_stored_part tl_stored_part;

typedef struct {
    /* A stretched model's GRIB files have both parts. Any other grid is the part TL_GLOBE, however little it
     * covers. Points that never have a value are outside the output mask. */
    tl_cutout *grid;
    /* Those that change with time, all as outputs. Their statistics are those of a small sample, and are NaN
     * until tl_stored_measure has taken it. A period is the shortest that the files have. */
    tl_variables variables;
    int64_t *starts, *leads; /* in seconds, rising */
    size_t n_starts, n_leads;
    int members;

    /* These are private. */
    tl_stored_part *parts;
    int n_parts;
    int64_t selected; /* the start whose records the parts show */
    int members_of_selected;
} tl_stored;

/* Which field of the files. */
typedef struct {
    int variable;
    int64_t start, lead;
    int64_t period; /* the seconds that its values are made to cover; 0 leaves them as stored */
} tl_stored_field;

/* An ensemble has the members that most starts have, but no more than `most_members`. Returns NULL after an
 * error. */
tl_stored *tl_stored_open(tl_ctx *ctx, const tl_requested_files *files, int most_members);
/* Sets the variable's statistics and, if the files state no units, those that the statistics make evident. */
void tl_stored_measure(tl_ctx *ctx, tl_stored *stored, int variable);
/* Adds those of the wanted variables that the files lack, but that follow from theirs. */
void tl_stored_derive(tl_ctx *ctx, tl_stored *stored, const tl_variables *wanted);
/* Whether the variable is a sum, a mean or an extreme whose period the files do not tell. */
bool tl_stored_period_is_unknown(const tl_stored *stored, int variable);

/* Whether all members have the field. */
bool tl_stored_has(tl_stored *stored, tl_stored_field field);
/* values: [point], which are NaN if the files lack the field. */
void tl_stored_read(tl_ctx *ctx, tl_stored *stored, tl_stored_field field, int member, float *values);
/* Closes the files that were not read since the last call. */
void tl_stored_rest(const tl_stored *stored);
tl_terrain tl_stored_terrain(tl_ctx *ctx, const tl_stored *stored);
