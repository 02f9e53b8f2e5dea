#include "train/job.h"

#include "base/text.h"
#include "train/design.h"

tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings)
{
    if (!tl_ok(ctx))
        return NULL;
    unsigned inherit = TL_OF_MODEL | (purpose == TL_FORK || purpose == TL_RESUME ? TL_OF_RUN : 0) |
                       (purpose == TL_RESUME ? TL_OF_START : 0);
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    tl_job *job = TL_NEW(ctx, tl_job, 1);
    *job =
        (tl_job){.purpose = purpose, .base = base, .recipe = tl_recipe_new(ctx, settings, stored, inherit)};
    tl_recipe *recipe = job->recipe;
    if (!recipe)
        return NULL;
    tl_placement placement = tl_place(ctx, recipe->device, recipe->precision, recipe->threads);
    const tl_spec *spec = base ? tl_design_from(ctx, recipe, settings, base->spec) : NULL;
    job->layout = tl_layout_new(ctx, recipe, settings, base, purpose == TL_RESUME || purpose == TL_FORECAST);
    if (!base && job->layout.grid && tl_ok(ctx))
        spec = tl_design_new(ctx, recipe, job->layout.grid->parts[TL_GLOBE].dataset);
    if (!tl_ok(ctx) || !spec)
        return NULL;
    job->source = (tl_source){.grid = job->layout.grid,
                              .variables = &spec->variables,
                              .timestep = spec->timestep,
                              .input_times = spec->input_times,
                              .fill_inputs = tl_equal(recipe->data.missing_inputs, "mean"),
                              .any_statistics = !recipe->data.check_statistics,
                              .inputs_only = purpose == TL_FORECAST};
    tl_source_connect(ctx, &job->source);
    job->model = tl_model_declare(ctx, spec, job->layout.graph);
    tl_model_place(ctx, job->model, placement);
    return tl_ok(ctx) ? job : NULL;
}

void tl_job_note(tl_ctx *ctx, const tl_job *job)
{
    if (!tl_ok(ctx))
        return;
    const tl_spec *spec = job->model->spec;
    const tl_graph *graph = job->model->graph;
    const tl_recipe *recipe = job->recipe;
    if (job->base)
        tl_note(ctx, "base        %s (%s, step %d)", job->base->path, job->base->kind,
                tl_json_int(job->base->description, "step", 0));
    tl_note(
        ctx,
        "model       %zu parameters: %d channels, %d layers, %d inputs, %d outputs, steps of %s; %s on %s",
        tl_model_size(job->model), spec->channels, spec->layers, spec->variables.n_inputs,
        spec->variables.n_outputs, tl_duration_label((double)spec->timestep).text, recipe->precision,
        job->model->placement.device == TS_CUDA ? "the GPU" : tl_format(ctx, "%d CPU threads", ts_threads()));
    tl_note(ctx, "points      %zu, %s", graph->points.count,
            recipe->domain.name ? tl_format(ctx, "%zu of them in %s at thinning %d, with %.3g%% of the loss",
                                            graph->n_regional, recipe->domain.name, recipe->domain.thinning,
                                            100 * recipe->domain.loss_share)
                                : "global, with no region");
    const char *levels = recipe->domain.name ? tl_format(ctx, " of levels %d and %d",
                                                         recipe->graph.mesh_level, recipe->domain.mesh_level)
                                             : tl_format(ctx, " of level %d", recipe->graph.mesh_level);
    tl_note(ctx, "graph       %s: %zu mesh nodes%s; %zu, %zu and %zu edges",
            job->layout.reused   ? "the checkpoint's own"
            : recipe->graph.file ? recipe->graph.file
                                 : "new",
            graph->mesh.count, recipe->graph.mesh_level < 0 ? "" : levels, graph->edges[TL_ENCODER].count,
            graph->edges[TL_PROCESSOR].count, graph->edges[TL_DECODER].count);
}
