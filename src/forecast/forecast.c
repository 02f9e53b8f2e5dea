#include "forecast/forecast.h"

#include "base/text.h"
#include "dataset/open.h"
#include "forecast/dated_path.h"
#include "forecast/driving.h"
#include "forecast/inference.h"
#include "forecast/metadata.h"
#include "forecast/places/files.h"
#include "forecast/places/places.h"
#include "forecast/writers/write_behind.h"

#include "parallel/comm.h"
#include "recipe/input_files.h"

static void protect_inputs(tl_ctx *ctx, const tl_job *job, const tl_forecast_request *request,
                           tl_samples starts)
{
    tl_overwrite_add_input(ctx, request->overwrite, job->base->path);
    tl_overwrite_add_input(ctx, request->overwrite, request->places);
    tl_dataset_protect(ctx, request->overwrite, request->perturbations);
    tl_recipe_protect_inputs(ctx, request->overwrite, job->recipe);
    for (size_t s = 0; request->boundary && s < starts.count; s++)
        tl_overwrite_add_input(ctx, request->overwrite,
                               tl_dated_path(ctx, request->boundary, starts.times[s], false));
}

static void write_lead(tl_ctx *ctx, const tl_outputs *outputs, void *payload)
{
    tl_write_behind_add(ctx, payload, outputs);
}

/* `messages` are NULL for netCDF. */
static void write_forecast(tl_ctx *ctx, tl_inference inference, tl_forecast_form form,
                           const tl_forecast_messages *messages)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_write_behind *writing = NULL;
    if (tl_comm_is_root()) {
        tl_forecast_file *file =
            messages ? tl_forecast_grib(ctx, form, messages) : tl_forecast_netcdf(ctx, form);
        writing = tl_write_behind_new(ctx, file, &form);
    }

    inference.payload = writing;
    tl_inference_forecast(ctx, &inference, form.start);
    if (writing)
        tl_write_behind_publish(ctx, writing);
    tl_scope_close(ctx, scope);
}

/* NULL unless the model is of a limited area. */
static const char *boundary_of(const tl_source *source, const tl_forecast_request *request)
{
    return source->grid->output_mask ? tl_driving_name(request->boundary) : NULL;
}

static const json_t *provenance_of(tl_ctx *ctx, const tl_job *job, const tl_forecast_request *request)
{
    const json_t *description = job->base->description;
    return tl_json_own(ctx, json_pack("{ss si ss* ss*}", "run_id", tl_json_string(description, "run_id", ""),
                                      "training_step", tl_json_int(description, "step", 0), "domain",
                                      job->domains->recipe->name, "boundary",
                                      boundary_of(&job->domains->source, request)));
}

/* `text` is that of --quantiles, or NULL. */
static tl_named quantiles_of(tl_ctx *ctx, const char *text)
{
    const char *list = tl_format(ctx, "quantiles=%s", text ? text : "0.1,0.25,0.5,0.75,0.9");
    tl_named quantiles = *tl_named_numbers(ctx, list, 0, "quantiles", "0.1,0.5,0.9").items;
    for (int q = 0; q < quantiles.count; q++) {
        double level = quantiles.numbers[q];
        if (level < 0 || level > 1 || (q > 0 && level <= quantiles.numbers[q - 1]))
            tl_fail_usage(ctx, "--quantiles must rise, from 0 to 1 at most, like 0.1,0.5,0.9");
    }
    return quantiles;
}

static void check_place_options(tl_ctx *ctx, const tl_forecast_request *request)
{
    tl_station_options stations = request->stations;
    if (!request->places && (stations.columns || stations.interpolation || stations.lapse_rate))
        tl_fail_usage(ctx, "--columns, --interpolation and --lapse-rate are for --places; leave them out");
    if (!request->places)
        return;

    bool is_netcdf = tl_place_format_of(ctx, request->output)->has_one_start;
    if ((request->quantiles || request->thresholds) && !is_netcdf)
        tl_fail_usage(
            ctx,
            "--quantiles and --thresholds at places are for netCDF; leave them out, or end --output in .nc");
    if (request->region_only)
        tl_fail_usage(ctx, "--region-only is for a grid, and not for --places; leave it out");
}

/* All of it but the path and the start. With places, it has all outputs, from which those choose later. */
static tl_forecast_form form_of(tl_ctx *ctx, const tl_job *job, const tl_forecast_request *request)
{
    const tl_source *source = &job->domains->source;
    tl_forecast_format format = request->places ? TL_AS_NETCDF : tl_forecast_format_of(ctx, request->output);
    check_place_options(ctx, request);
    if ((request->quantiles || request->thresholds) && request->members < 2)
        tl_fail_usage(ctx, "--quantiles and --thresholds are for several --members; leave them out");
    if (request->quantiles && format == TL_AS_GRIB)
        tl_fail_usage(ctx, "--quantiles is for netCDF and Zarr; leave it out");
    if (tl_grib_options_given(request->grib) && format != TL_AS_GRIB)
        tl_fail_usage(ctx, "--centre, --process, --packing and --bits are for GRIB; leave them out, or end "
                           "--output in .grib2");
    tl_check(ctx, !request->region_only || source->grid->parts[TL_REGION].dataset,
             "--region-only: this model has no region; leave the option out");
    tl_named quantiles = quantiles_of(ctx, request->quantiles);

    const tl_selection *selection = tl_selection_new(ctx, source, tl_forecast_metadata(ctx, source),
                                                     request->places ? NULL : request->variables);
    const tl_variables *variables = tl_selection_variables(selection);
    if (!tl_ok(ctx))
        return (tl_forecast_form){0};
    return (tl_forecast_form){
        .source = source,
        .format = format,
        .grib = tl_grib_style_of(ctx, request->grib),
        .selection = selection,
        .variables = variables,
        .provenance = provenance_of(ctx, job, request),
        .steps = request->steps,
        .region_only = request->region_only,
        .members = request->members,
        .quantities = tl_quantities_new(ctx, variables, NULL, request->places ? NULL : request->thresholds),
        .quantiles = quantiles,
        .has_probabilities = request->thresholds != NULL};
}

static json_t *summary_of(tl_ctx *ctx, const tl_forecast_form *form, tl_samples starts, json_t *paths)
{
    json_t *dates = tl_json_own(ctx, json_array());
    for (size_t s = 0; s < starts.count; s++)
        json_array_append_new(dates, json_string(tl_date_label(starts.times[s]).text));

    const tl_cutout *grid = form->source->grid;
    size_t points = form->region_only ? grid->parts[TL_REGION].count : grid->count;
    if (form->sites)
        points = form->sites->count;
    return tl_json_own(ctx, json_pack("{sO* sO sO sO si si sI sO*}", "output", json_array_get(paths, 0),
                                      "date", json_array_get(dates, 0), "outputs", paths, "dates", dates,
                                      "steps", form->steps, "members", TL_MAX(form->members, 1), "points",
                                      (json_int_t)points, "boundary",
                                      json_object_get(form->provenance, "boundary")));
}

static tl_inference begin_inference(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request,
                                    tl_samples starts,
                                    void (*visit)(tl_ctx *ctx, const tl_outputs *outputs, void *payload))
{
    tl_inference inference = {.job = job,
                              .steps = request->steps,
                              .hold_forcings = request->hold_forcings,
                              .members = request->members,
                              .perturbations = request->perturbations,
                              .driving = tl_driving_new(ctx, job, request->boundary, request->hold_forcings),
                              .visit = visit};
    if (request->members == 0 && job->network->config->noise.channels > 0)
        tl_note(ctx, "ensemble    only the control runs; --members N gives more");
    if (job->domains->source.grid->output_mask && !request->boundary && request->steps > 1)
        tl_note(ctx, "boundary    analyses of the later dates, which no real forecast has; --boundary takes "
                     "a forecast");
    tl_inference_begin(ctx, &inference, starts.times, starts.count);
    return inference;
}

static bool has_several(const tl_forecast_request *request, tl_samples starts)
{
    return starts.count > 1 || request->starts.until;
}

static json_t *forecast_on_grid(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request,
                                tl_forecast_form form, tl_samples starts)
{
    json_t *paths = tl_json_own(ctx, json_array());
    for (size_t s = 0; s < starts.count; s++) {
        json_t *path =
            json_string(tl_dated_path(ctx, request->output, starts.times[s], has_several(request, starts)));
        if (tl_require(ctx, path, "--output is not valid UTF-8") && tl_comm_is_root())
            tl_forecast_check_path(ctx, request->overwrite, json_string_value(path));
        json_array_append_new(paths, path);
    }
    const tl_forecast_messages *messages = NULL;
    if (tl_comm_is_root() && form.format == TL_AS_GRIB)
        messages = tl_forecast_messages_new(ctx, form);

    tl_inference inference = begin_inference(ctx, job, request, starts, write_lead);
    for (size_t s = 0; tl_ok(ctx) && s < starts.count; s++) {
        form.path = json_string_value(json_array_get(paths, s));
        form.start = starts.times[s];
        write_forecast(ctx, inference, form, messages);
        if (has_several(request, starts))
            tl_note(ctx, "forecast    %zu/%zu %s", s + 1, starts.count, form.path);
    }
    return tl_ok(ctx) ? summary_of(ctx, &form, starts, paths) : NULL;
}

/* Only rank 0 reads the places, and only its summary has the files. */
static json_t *forecast_at_places(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request,
                                  tl_forecast_form form, tl_samples starts)
{
    tl_place_files files = {.format = tl_place_format_of(ctx, request->output),
                            .pattern = request->output,
                            .starts = starts,
                            .has_several_starts = has_several(request, starts)};
    tl_place_request wanted = {.path = request->places,
                               .variables = request->variables,
                               .thresholds = request->thresholds,
                               .options = request->stations,
                               .with_reports = files.format->has_reports};
    tl_place_forecast *at_places =
        tl_ok(ctx) && tl_comm_is_root() ? tl_place_forecast_new(ctx, form, wanted) : NULL;
    files.table = at_places ? &at_places->table : NULL;
    json_t *paths =
        at_places ? tl_place_files_check(ctx, &files, request->overwrite) : tl_json_own(ctx, json_array());

    tl_inference inference = begin_inference(ctx, job, request, starts, tl_place_forecast_take);
    inference.payload = at_places;
    for (size_t s = 0; tl_ok(ctx) && s < starts.count; s++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_inference_forecast(ctx, &inference, starts.times[s]);
        tl_scope_close(ctx, scope);
        if (at_places) {
            at_places->table.form.start = starts.times[s];
            tl_place_files_add(ctx, &files, s);
        }
        if (files.has_several_starts)
            tl_note(ctx, "forecast    %zu/%zu", s + 1, starts.count);
    }
    return tl_ok(ctx) ? summary_of(ctx, at_places ? &at_places->table.form : &form, starts, paths) : NULL;
}

json_t *tl_forecast(tl_ctx *ctx, tl_job *job, const tl_forecast_request *request)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_forecast_form form = form_of(ctx, job, request);
    if (!tl_ok(ctx))
        return NULL;

    tl_samples starts = tl_init_times(ctx, form.source, request->starts);
    if (tl_comm_is_root())
        protect_inputs(ctx, job, request, starts);
    if (request->places)
        return forecast_at_places(ctx, job, request, form, starts);
    return forecast_on_grid(ctx, job, request, form, starts);
}
