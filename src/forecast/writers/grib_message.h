/* grib_message.h: fields as GRIB2 messages, written by ecCodes. */
#pragma once
#include "base/file.h"
#include "dataset/variable.h"
#include "forecast/writers/grib_style.h"
#include "geo/grid_fit.h"

typedef struct tl_grib_writer tl_grib_writer;
/* A message that has a grid and a parameter. ecCodes takes longer to find that than to pack most fields. */
typedef struct tl_grib_template tl_grib_template;

typedef struct {
    int64_t start, lead, step; /* seconds; `step` is the model's, and the period of what does not state one */
    int member, members;       /* no members in a deterministic forecast; member 0 is the control */
    /* The message has the percentage of the members with at least this value, in the variable's units. It is
     * number `member` of so many `thresholds`, counting from 0. There are none for the variable itself. */
    double threshold;
    int thresholds;
} tl_grib_label;

/* Describes the grid as forecast/writers/grib_grid.h does. `mapping` is that of the points' dataset, or NULL.
 */
tl_grib_writer *tl_grib_writer_new(tl_ctx *ctx, tl_places places, const json_t *mapping);
/* It holds for the templates that are made afterwards. A new writer has the usual one. */
void tl_grib_writer_set_style(tl_grib_writer *writer, tl_grib_style style);
/* Fails if GRIB has no parameter, level or units for the variable. */
const tl_grib_template *tl_grib_template_new(tl_ctx *ctx, tl_grib_writer *writer,
                                             const tl_variable *variable);
/* Appends one message. `values` are in the variable's units, or percentages, and in the order of the points;
 * NaN is missing. */
void tl_grib_template_write(tl_ctx *ctx, const tl_grib_template *template, tl_draft *file,
                            tl_grib_label label, const float *values);
