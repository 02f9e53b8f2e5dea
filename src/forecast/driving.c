#include "forecast/driving.h"

#include "base/path.h"
#include "base/text.h"
#include "checks/typical.h"
#include "dataset/anemoi_store.h"
#include "dataset/from_files.h"
#include "dataset/open.h"
#include "forecast/dated_path.h"
#include "forecast/metadata.h"
#include "forecast/session.h"
#include "loader/derived_fields.h"

typedef struct {
    tl_driving driving;
    const char *origin;
    const tl_variables *variables; /* of the model that is driven */
    tl_inference inference;        /* of a checkpoint */
} driver;

/* Files */

/* The start of the latest forecast that does not start after `start`. TL_TIMELESS if there is none. */
static int64_t latest_start(const tl_catalog *catalog, int64_t start, bool *has_leads)
{
    int64_t latest = TL_TIMELESS;
    for (const tl_field_series *series = catalog->series; series < catalog->series + catalog->n_series;
         series++) {
        for (const tl_field_record *r = series->records; r < series->records + series->count; r++) {
            if (r->lead <= 0 || r->time == TL_TIMELESS)
                continue;
            *has_leads = true;
            if (r->time - r->lead <= start)
                latest = TL_MAX(latest, r->time - r->lead);
        }
    }
    return latest;
}

/* The grid that spans the most latitudes. A stretched model's GRIB file has the region's too. */
static int widest_grid(const tl_catalog *catalog, const tl_field_series *series)
{
    int widest = -1, previous = -1;
    double most = -INFINITY;
    for (const tl_field_record *r = series->records; r < series->records + TL_MIN(series->count, 8); r++) {
        int grid = catalog->origins[r->origin].lattice;
        if (grid == previous)
            continue;
        const tl_lattice *lattice = &catalog->lattices[grid];
        double south = 90, north = -90;
        for (size_t i = 0; lattice->latitudes && i < lattice->count; i++) {
            south = fmin(south, lattice->latitudes[i]);
            north = fmax(north, lattice->latitudes[i]);
        }
        if (north - south > most) {
            most = north - south;
            widest = grid;
        }
        previous = grid;
    }
    return widest;
}

static void keep_widest_grid(const tl_catalog *catalog, tl_field_series *series)
{
    int widest = widest_grid(catalog, series);
    size_t kept = 0;
    for (size_t i = 0; i < series->count; i++)
        if (catalog->origins[series->records[i].origin].lattice == widest)
            series->records[kept++] = series->records[i];
    series->count = kept;
}

/* A dataset would take each date from the latest forecast that has it, which is nearly an analysis. So the
 * records of all other forecasts go. A field that only they have, such as the terrain, keeps its records, and
 * is not among the variables. Returns the names of the others. */
static const json_t *keep_one_forecast(tl_ctx *ctx, tl_catalog *catalog, int64_t reference)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (tl_field_series *series = catalog->series; series < catalog->series + catalog->n_series; series++) {
        size_t kept = 0;
        for (size_t i = 0; i < series->count; i++) {
            tl_field_record record = series->records[i];
            if (record.time != TL_TIMELESS && record.time - record.lead == reference)
                series->records[kept++] = record;
        }
        if (kept == 0)
            continue;
        series->count = kept;
        json_array_append_new(names, json_string(series->name));
        if (catalog->n_lattices > 1)
            keep_widest_grid(catalog, series);
    }
    return names;
}

static tl_dataset *open_files(tl_ctx *ctx, const char *path, int64_t start)
{
    /* The catalog would warn that forecasts are no analyses. */
    FILE *log = ctx->log;
    ctx->log = NULL;
    tl_catalog *catalog = tl_catalog_open(ctx, &path, 1, 0);
    ctx->log = log;
    if (!catalog)
        return NULL;

    bool has_leads = false;
    int64_t reference = latest_start(catalog, start, &has_leads);
    tl_from_files_options options = {.any_forecasts = true};
    if (reference != TL_TIMELESS) {
        options.variables = keep_one_forecast(ctx, catalog, reference);
        tl_note(ctx, "boundary    the forecast from %s in %s", tl_date_label(reference).text, path);
    } else if (tl_require(ctx, !has_leads,
                          "%s has only forecasts that start after %s; give one that starts then or earlier",
                          path, tl_date_label(start).text)) {
        tl_note(ctx, "warning     %s states no lead times, so the boundary may be of analyses", path);
    }

    tl_dataset *dataset = tl_from_files_new(ctx, catalog, path, &options);
    tl_from_files_estimate(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}

static const tl_dataset *open_stored(tl_ctx *ctx, const tl_driving *driving, int64_t start)
{
    const char *path = tl_dated_path(ctx, ((const driver *)driving)->origin, start, false);
    bool is_store = tl_anemoi_store_recognises(ctx, path);
    if (is_store)
        tl_note(ctx, "warning     %s is a dataset, so the boundary may be of analyses", path);
    tl_dataset *dataset = is_store ? tl_dataset_open(ctx, path) : open_files(ctx, path, start);
    if (!dataset)
        return NULL;
    tl_typical_measure(ctx, dataset);

    const tl_variables *all = ((const driver *)driving)->variables;
    tl_derived_fields_complete(
        ctx, dataset,
        &(tl_variables){.items = all->items + all->n_forcings, .count = all->n_inputs - all->n_forcings});
    return tl_ok(ctx) ? dataset : NULL;
}

/* A checkpoint */

static bool is_checkpoint(tl_ctx *ctx, const char *path)
{
    return tl_among(tl_last_part(path), "ckpt safetensors") ||
           tl_path_exists(tl_format(ctx, "%s/run.json", path));
}

/* It runs on the same device. Its global dataset is the one that the user names, else its own if this machine
 * has that, else the limited area's. */
static const json_t *settings_of_driver(tl_ctx *ctx, const tl_job *driven, const tl_checkpoint *checkpoint)
{
    json_t *settings = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)driven->settings, key, value)
        if (tl_among(key, "global device precision threads train.seed") || tl_after(key, "data."))
            json_object_set(settings, key, value);

    const char *own =
        json_string_value(json_object_get(tl_json_at(checkpoint->description, "recipe"), "global"));
    json_t *borrowed = json_object_get(tl_recipe_json(ctx, driven->recipe, 0), "global");
    if (borrowed && !json_object_get(settings, "global") &&
        !(own && (tl_path_is_address(own) || tl_path_exists(own))))
        json_object_set(settings, "global", borrowed);
    return settings;
}

static void load_driver(tl_ctx *ctx, driver *d, const tl_job *driven)
{
    if (!tl_require(ctx, driven->ranks == 1,
                    "--boundary: a checkpoint runs alongside on one rank only; write its forecasts with "
                    "tl-forecast, and give those files"))
        return;
    const tl_checkpoint *checkpoint = tl_checkpoint_open(ctx, d->origin);
    if (!checkpoint)
        return;

    tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "--boundary %s", d->origin));
    tl_job *job = tl_job_for_forecast(ctx, checkpoint, settings_of_driver(ctx, driven, checkpoint), NULL);
    if (job && tl_require(ctx, driven->network->config->timestep % job->network->config->timestep == 0,
                          "its step does not divide the limited area's; give a model with the same step")) {
        d->inference.job = job;
        tl_session_prepare(ctx, &d->inference);
    }
    tl_scope_merge(ctx, scope);
}

/* Date d is the driver's lead d + 1. */
static void run_driver(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                       char *scratch) // NOLINT(readability-non-const-parameter)
{
    (void)scratch;
    tl_session *session = dataset->backend_state;
    int lead = (int)request.date + 1;
    while (tl_ok(ctx) && tl_session_lead(session) < lead)
        tl_session_step(ctx, session);
    if (tl_require(ctx, tl_session_lead(session) == lead, "the driving model cannot go back"))
        tl_session_read(ctx, session, 0, values);
}

static size_t no_scratch(const tl_dataset *dataset)
{
    (void)dataset;
    return 0;
}

static tl_field field_of(const tl_variable *v)
{
    tl_statistics statistics = {v->mean, v->stdev, v->mean - v->stdev, v->mean + v->stdev};
    return (tl_field){.name = v->name, .meaning = v->meaning, .statistics = statistics};
}

static const tl_dataset *start_driver(tl_ctx *ctx, const tl_driving *driving, int64_t start)
{
    enum { MOST_STEPS = 100000 };
    static const tl_dataset_backend backend = {.read = run_driver, .scratch_bytes = no_scratch};
    const driver *own = (const driver *)driving;
    const tl_inference *inference = &own->inference;
    tl_session *session =
        tl_session_start(ctx, inference, tl_session_data_of_datasets(ctx, inference, start));
    if (!session)
        return NULL;

    const tl_domain *domain = inference->job->domains;
    const tl_variables *variables = tl_forecast_metadata(ctx, &domain->source);
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = own->origin,
                            .n_points = domain->layout.grid->count,
                            .n_fields = (size_t)variables->n_outputs,
                            .n_dates = MOST_STEPS,
                            .n_members = 1,
                            .latitudes = domain->layout.grid->latitudes,
                            .longitudes = domain->layout.grid->longitudes,
                            .places = domain->layout.graph->points.places,
                            .fields = TL_NEW(ctx, tl_field, (size_t)variables->n_outputs),
                            .dates = TL_NEW(ctx, int64_t, MOST_STEPS),
                            .missing = TL_NEW(ctx, bool, MOST_STEPS),
                            .frequency = domain->source.timestep,
                            .backend = &backend,
                            .backend_state = session};
    for (int o = 0; o < variables->n_outputs; o++)
        dataset->fields[o] = field_of(tl_output(variables, o));
    for (int d = 0; d < MOST_STEPS; d++)
        dataset->dates[d] = start + (d + 1) * dataset->frequency;
    tl_note(ctx, "boundary    the forecast of %s, which runs alongside", own->origin);
    return dataset;
}

const tl_driving *tl_driving_new(tl_ctx *ctx, const tl_job *driven, const char *origin, bool hold_forcings)
{
    if (!origin || !tl_ok(ctx) ||
        !tl_require(ctx, driven->domains->layout.graph->output_mask,
                    "--boundary: this model is of no limited area; leave the option out"))
        return NULL;

    driver *d = TL_NEW(ctx, driver, 1);
    *d = (driver){.driving = {.open = open_stored},
                  .origin = tl_format(ctx, "%s", origin),
                  .variables = &driven->network->config->variables,
                  .inference = {.hold_forcings = hold_forcings}};
    if (is_checkpoint(ctx, origin)) {
        d->driving = (tl_driving){.open = start_driver, .only_forward = true};
        load_driver(ctx, d, driven);
    }
    return tl_ok(ctx) ? &d->driving : NULL;
}
