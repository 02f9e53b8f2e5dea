#include "model/loss.h"

#include "graph/limited.h"

const char *const tl_loss_points_names[TL_POINT_CHOICES] = {[TL_ALL_POINTS] = "all",
                                                            [TL_REGION_POINTS] = "region",
                                                            [TL_OUTSIDE_POINTS] = "outside",
                                                            [TL_EQUAL_POINTS] = "equal"};

const char *const tl_loss_missing_names[TL_MISSING_CHOICES] = {
    [TL_SKIP_MISSING] = "skip", [TL_IMPUTE_MISSING] = "impute", [TL_SKIP_INPUT_GAPS] = "skip_input_gaps"};

bool tl_loss_skips_input_gaps(const tl_loss_config *loss)
{
    for (int i = 0; i < loss->n_parts; i++)
        if (loss->parts[i].missing == TL_SKIP_INPUT_GAPS)
            return true;
    return false;
}

/* `forecast_points` is the number of points at which the model forecasts. */
static float point_weight(const tl_loss_part *part, const tl_graph *graph, size_t point,
                          size_t forecast_points)
{
    if (!tl_limited_forecasts(graph, point))
        return 0;
    if (part->kind->of_spectra)
        return 1;
    if (part->points == TL_EQUAL_POINTS)
        return (float)(1 / (double)forecast_points);

    tl_loss_points side = point < graph->n_regional ? TL_REGION_POINTS : TL_OUTSIDE_POINTS;
    return part->points == TL_ALL_POINTS || part->points == side ? graph->weights[point] : 0;
}

static tl_matrix point_weights(tl_ctx *ctx, const tl_loss_part *part, const tl_graph *graph,
                               const tl_shard *shard)
{
    size_t forecast_points = 0;
    for (size_t point = 0; point < graph->points.count; point++)
        forecast_points += tl_limited_forecasts(graph, point);

    int64_t count = tl_shard_own_points(shard);
    const int32_t *index = shard->index[TL_POINTS];
    float *weights = TL_NEW(ctx, float, (size_t)count);
    for (int64_t row = 0; row < count; row++)
        weights[row] = point_weight(part, graph, (size_t)(index ? index[row] : row), forecast_points);
    return tl_float_matrix(weights, count, 1);
}

/* A variable that is filled with a copy of another has no one value, and stays missing. */
static tl_matrix fills(tl_ctx *ctx, const tl_loss_part *part, const tl_variables *variables,
                       const tl_variables *targets)
{
    int outputs = variables->n_outputs;
    float *values = TL_NEW(ctx, float, (size_t)outputs);
    for (int output = 0; output < outputs; output++) {
        int column = part->targets ? part->targets[output] : output;
        const tl_variable *v = column < outputs ? &variables->items[variables->n_forcings + column]
                                                : &targets->items[column - outputs];
        values[output] = v->fill_from ? NAN : v->fill;
    }
    return tl_float_matrix(values, 1, outputs);
}

static tl_matrix gap_marks(tl_ctx *ctx, const tl_variables *variables)
{
    int count = variables->n_inputs - variables->n_forcings;
    float *marks = TL_NEW(ctx, float, (size_t)count);
    for (int i = 0; i < count; i++)
        marks[i] = tl_variable_gap_mark(&variables->items[variables->n_forcings + i]);
    return tl_float_matrix(marks, 1, count);
}

/* On a stretched grid, a part on spectra sees only the region. */
static tl_matrix output_weights(tl_ctx *ctx, const tl_loss_part *part, const double *error_scales,
                                int outputs)
{
    float *weights = TL_NEW(ctx, float, 2 * (size_t)outputs), *regional = weights + outputs;
    for (int output = 0; output < outputs; output++) {
        double factor = tl_loss_part_factor(part, output);
        weights[output] = (float)factor;
        if (error_scales)
            regional[output] = (float)(factor * tl_loss_regional_factor(part->kind, error_scales[output]));
    }
    if (error_scales && part->kind->of_spectra)
        return tl_float_matrix(regional, 1, outputs);
    return tl_float_matrix(weights, error_scales ? 2 : 1, outputs);
}

int64_t tl_loss_own_regional_points(const tl_graph *graph, const tl_shard *shard)
{
    const int32_t *index = shard->index[TL_POINTS];
    int64_t count = 0;
    while (count < tl_shard_own_points(shard) && (size_t)(index ? index[count] : count) < graph->n_regional)
        count++;
    return count;
}

static void weigh_outputs(tl_ctx *ctx, tl_loss_term *term, const double *error_scales, int outputs,
                          const tl_graph *graph, const tl_shard *shard)
{
    term->output_weights = output_weights(ctx, term->part, error_scales, outputs);
    term->regional_points = term->output_weights.rows > 1 ? tl_loss_own_regional_points(graph, shard) : 0;
}

void tl_loss_prepare(tl_ctx *ctx, tl_loss *loss, const tl_variables *variables, const tl_variables *targets,
                     const tl_graph *graph, const tl_shard *shard)
{
    for (tl_loss_term *term = loss->terms; term < loss->terms + loss->count; term++) {
        const tl_loss_part *part = term->part;
        weigh_outputs(ctx, term, loss->error_scales, variables->n_outputs, graph, shard);
        term->point_weights = point_weights(ctx, part, graph, shard);
        term->fill = part->missing != TL_SKIP_MISSING ? fills(ctx, part, variables, targets) : TL_NO_MATRIX;
        term->targets = part->targets;
        if (part->missing == TL_SKIP_INPUT_GAPS)
            loss->gap_marks = gap_marks(ctx, variables);
    }
}

int64_t tl_loss_bytes(tl_loss loss)
{
    int64_t bytes = 0;
    for (const tl_loss_term *term = loss.terms; term < loss.terms + loss.count; term++) {
        bytes += 4 * term->point_weights.rows;
        if (term->part->kind->of_spectra)
            bytes += tl_transform_cost_of(&term->transform).table_bytes;
    }
    return bytes;
}

static void upload(tl_ctx *ctx, tl_placement on, tl_matrix *m)
{
    if (tl_has(*m))
        m->data = tl_upload(ctx, on, m->data, 4 * m->rows * m->columns);
}

void tl_loss_upload(tl_ctx *ctx, tl_loss *loss, tl_placement on)
{
    upload(ctx, on, &loss->gap_marks);
    for (tl_loss_term *term = loss->terms; term < loss->terms + loss->count; term++) {
        upload(ctx, on, &term->point_weights);
        upload(ctx, on, &term->output_weights);
        upload(ctx, on, &term->fill);
        if (term->targets)
            term->targets = tl_upload(ctx, on, term->targets, 4 * (term->output_weights.columns + TL_LANES));
        if (term->part->kind->of_spectra && tl_ok(ctx))
            tl_transform_prepare(ctx, &term->transform, on.device);
    }
}

void tl_loss_rescale(tl_ctx *ctx, tl_loss *loss, const double *error_scales, const tl_graph *graph,
                     const tl_shard *shard, tl_placement on)
{
    loss->error_scales = error_scales;
    for (tl_loss_term *term = loss->terms; term < loss->terms + loss->count; term++) {
        weigh_outputs(ctx, term, error_scales, (int)term->output_weights.columns, graph, shard);
        upload(ctx, on, &term->output_weights);
    }
}
