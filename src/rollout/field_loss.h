/* field_loss.h: the parts of a loss that need whole fields, because they are on spectra or are no sum over
 * points. Every rank holds all members' outputs at all points, and computes such a part whole. All ranks of a
 * replica make these calls together. */
#pragma once
#include "model/model.h"

/* From forecasts [member x row, output] and a target [row, output]: the errors of tl_loss_fields. */
tl_tensor tl_field_loss_errors(tl_ctx *ctx, tl_tensor forecasts, tl_tensor target);

/* Zeroed scratch with a row for every point of the graph, for each of so many members. */
tl_matrix tl_field_loss_room(tl_workspace *w, const tl_model *model, int64_t members, int64_t columns);
/* Writes the rows of the shard's own points, from `first` on, to their places in one member's field. */
void tl_field_loss_place(tl_workspace *w, const tl_model *model, tl_matrix field, tl_matrix rows,
                         int64_t first);
/* From [member x own point, column] of all shards to [member x point of the graph, column], as scratch. */
tl_matrix tl_field_loss_gather(tl_workspace *w, const tl_model *model, tl_matrix own);

typedef struct {
    tl_matrix forecasts; /* [member x point of the graph, output] */
    tl_matrix target;    /* [own point, output] */
    tl_matrix value;     /* [1, 1]: the part's value times `share` is added */
    double share;
    /* [this rank's member x own point, output]: the gradient times `scale` is added. It may be missing. */
    tl_matrix gradient;
    double scale;
} tl_field_loss_job;

void tl_field_loss_add(tl_workspace *w, const tl_model *model, const tl_loss_term *term,
                       tl_field_loss_job job);
