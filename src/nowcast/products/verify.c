#include "nowcast/products/verify.h"

#include "base/quantile.h"
#include "base/text.h"
#include "nowcast/motion/advection.h"
#include "nowcast/products/options.h"
#include "nowcast/products/panels.h"
#include "nowcast/products/verify_starts.h"
#include "parallel/comm.h"
#include "plot/chart.h"
#include "recipe/input_files.h"
#include "verify/progress.h"
#include "verify/reliability.h"
#include "verify/results.h"

static const tl_metric metrics[] = {TL_METRIC_CRPS,
                                    TL_METRIC_FAIR_CRPS,
                                    TL_METRIC_PLAIN_CRPS,
                                    TL_METRIC_BIAS,
                                    TL_METRIC_SIGNED_BIAS,
                                    TL_METRIC_MSE,
                                    TL_METRIC_MSE_OF_MEAN,
                                    TL_METRIC_MAE,
                                    TL_METRIC_MAE_OF_MEMBERS,
                                    TL_METRIC_MAE_OF_MEAN,
                                    TL_METRIC_FREQUENCY,
                                    TL_METRIC_CSI_1,
                                    TL_METRIC_CSI_1_OF_MEAN,
                                    TL_METRIC_CSI_4,
                                    TL_METRIC_CSI_4_OF_MEAN,
                                    TL_METRIC_CSI_16,
                                    TL_METRIC_CSI_16_OF_MEAN,
                                    TL_METRIC_FSS_1,
                                    TL_METRIC_FSS_1_OF_MEMBERS,
                                    TL_METRIC_FSS_1_OF_MEAN,
                                    TL_METRIC_FSS_3,
                                    TL_METRIC_FSS_3_OF_MEMBERS,
                                    TL_METRIC_FSS_3_OF_MEAN,
                                    TL_METRIC_FSS_9,
                                    TL_METRIC_FSS_9_OF_MEMBERS,
                                    TL_METRIC_FSS_9_OF_MEAN,
                                    TL_METRIC_FSS_27,
                                    TL_METRIC_FSS_27_OF_MEMBERS,
                                    TL_METRIC_FSS_27_OF_MEAN,
                                    TL_NO_METRIC};

static const char *const csv_keys[] = {"model", "against", "lead_minutes", "threshold", NULL};

static const tl_metric table_columns[] = {
    TL_METRIC_CRPS,  TL_METRIC_MSE,    TL_METRIC_MAE_OF_MEMBERS,   TL_METRIC_CSI_1,
    TL_METRIC_CSI_4, TL_METRIC_CSI_16, TL_METRIC_FSS_9_OF_MEMBERS, TL_NO_METRIC};

static const tl_curve value_curves[] = {{TL_METRIC_CRPS, .mark = 0},
                                        {TL_METRIC_PLAIN_CRPS, .mark = 0},
                                        {TL_METRIC_MSE, .mark = 0},
                                        {TL_METRIC_MAE_OF_MEMBERS, .mark = 0},
                                        {.metric = TL_NO_METRIC}};

static const tl_curve event_curves[] = {{TL_METRIC_CSI_1, .mark = 0},
                                        {TL_METRIC_CSI_4, .mark = 0},
                                        {TL_METRIC_CSI_16, .mark = 0},
                                        {TL_METRIC_FSS_3_OF_MEMBERS, .mark = 0},
                                        {TL_METRIC_FSS_9_OF_MEMBERS, .mark = 0},
                                        {TL_METRIC_FSS_27_OF_MEMBERS, .mark = 0},
                                        {.metric = TL_NO_METRIC}};

const tl_scoring tl_nowcast_scoring = {
    .metrics = metrics,
    .lists_every_metric = true,
    .summarises = true,
    .lead_unit = {.key = "lead_minutes", .name = "minutes", .symbol = "min", .seconds = 60},
    .truth_name = "radar",
    .csv_keys = csv_keys,
    .table_columns = table_columns,
    .value_curves = value_curves,
    .event_curves = event_curves,
};

enum { SHOWN_MEMBERS = 2 };

typedef struct {
    tl_accumulator accumulator;
    tl_reliability reliability;
    tl_verify_starts shared;
    tl_sampling sampling;
    size_t pixels; /* of a frame */
    int members;
    size_t shown_start;
    tl_panels panels; /* of the start that the report shows */

    /* These are of the start that is being scored. */
    size_t start;
    const float *latest; /* [pixel]: the last frame of the context, which is the forecast of persistence */
    const float *truth;  /* [lead, pixel], masked also where the latest frame is */
    float *ensemble;     /* [lead, member, pixel] */
    float *mean;         /* [lead, pixel] */
} verification;

/* The member's frame in the ensemble. `lead` counts from 0. */
static float *frame_of(const verification *v, int lead, int member)
{
    return v->ensemble + ((size_t)lead * (size_t)v->members + (size_t)member) * v->pixels;
}

static void take_member(tl_ctx *ctx, int member, const float *frames, void *payload)
{
    const verification *v = payload;
    bool is_finite = true;
    for (size_t i = 0; i < (size_t)v->accumulator.leads * v->pixels; i++)
        is_finite &= isfinite(frames[i]) || isnan(v->truth[i]);
    tl_check(ctx, is_finite, "member %d is not finite; have the weights diverged?", member);

    for (int lead = 0; lead < v->accumulator.leads; lead++)
        memcpy(frame_of(v, lead, member), frames + (size_t)lead * v->pixels, v->pixels * sizeof *frames);
}

/* Fills the ensemble with the members that tl-nowcast would make. */
static void sample(tl_ctx *ctx, verification *v, int model)
{
    const tl_nowcaster *nowcaster = v->shared.nowcasters[model];
    tl_init_time start = tl_verify_starts_get(&v->shared, v->start, model);
    tl_scope scope = tl_scope_labelled(ctx, nowcaster->path);

    const float *context = tl_init_time_read_context(ctx, start);
    const float *latest = context + (size_t)(nowcaster->context - 1) * v->pixels;
    /* Bytes are compared, so that masked pixels are equal too. */
    tl_check(ctx, memcmp((const char *)latest, (const char *)v->latest, v->pixels * sizeof *latest) == 0,
             "it reads the data otherwise than %s does; give both the same settings of domains.%s",
             v->shared.nowcasters[0]->path, nowcaster->domain.name);

    tl_sampling sampling = v->sampling;
    sampling.seed = tl_init_time_seed(start, sampling.seed);
    tl_sampler_members(ctx, nowcaster, &sampling, context, 0, v->members, take_member, v);
    tl_scope_close(ctx, scope);
}

/* values: [member, pixel]. `lead` counts from 0. It leaves the members' mean in v->mean. */
static void score_frame(tl_ctx *ctx, const verification *v, int system, int lead, const float *values)
{
    size_t offset = (size_t)lead * v->pixels;
    tl_case c = {.points = v->pixels,
                 .members = v->accumulator.systems.items[system].members,
                 .values = values,
                 .truth = v->truth + offset};

    tl_scope scope = tl_scope_open(ctx);
    tl_case_id id = {.system = system, .start = v->start, .lead = lead + 1};
    tl_accumulator_add(ctx, &v->accumulator, id, &c);
    tl_reliability_add(&v->reliability, id, &c);
    memcpy(v->mean + offset, c.mean, v->pixels * sizeof *v->mean);
    tl_scope_close(ctx, scope);
}

/* Adds copies of the first members, and of the mean, to the panels. */
static void show_model(tl_ctx *ctx, verification *v, int model)
{
    const char *name = v->accumulator.systems.items[model].name;
    size_t size = (size_t)v->accumulator.leads * v->pixels;
    for (int m = 0; m < TL_MIN(v->members, SHOWN_MEMBERS); m++) {
        float *frames = TL_NEW(ctx, float, size);
        for (int lead = 0; lead < v->accumulator.leads; lead++)
            memcpy(frames + (size_t)lead * v->pixels, frame_of(v, lead, m), v->pixels * sizeof *frames);
        tl_panels_add(&v->panels, tl_format(ctx, "%s: member %d", name, m), frames);
    }

    if (v->members > 1) {
        float *mean = TL_NEW(ctx, float, size);
        memcpy(mean, v->mean, size * sizeof *mean);
        tl_panels_add(&v->panels, tl_format(ctx, "%s: mean", name), mean);
    }
}

/* Extrapolation takes its motion from the first nowcaster's context. Returns its frames, [lead, pixel]. */
static const float *score_baselines(tl_ctx *ctx, const verification *v, const float *context)
{
    const tl_nowcaster *first = v->shared.nowcasters[0];
    const tl_nowcast_domain *domain = &first->domain;
    int leads = v->accumulator.leads, n_models = v->accumulator.systems.n_models;
    float *extrapolated = TL_NEW(ctx, float, (size_t)leads * v->pixels);
    tl_frames frames = {
        .values = context, .count = first->context, .rows = domain->rows, .columns = domain->columns};
    tl_advection_extrapolate(ctx, domain->radar->echo, frames, leads, extrapolated);

    const float *dry = TL_NEW(ctx, float, v->pixels);
    for (int lead = 0; tl_ok(ctx) && lead < leads; lead++) {
        score_frame(ctx, v, n_models + TL_PERSISTENCE, lead, v->latest);
        score_frame(ctx, v, n_models + TL_EXTRAPOLATION, lead, extrapolated + (size_t)lead * v->pixels);
        score_frame(ctx, v, n_models + TL_NO_RAIN, lead, dry);
    }
    return extrapolated;
}

static void score_start(tl_ctx *ctx, verification *v)
{
    int leads = v->accumulator.leads;
    size_t size = (size_t)leads * v->pixels;
    bool is_shown = v->start == v->shown_start;

    tl_init_time start = tl_verify_starts_get(&v->shared, v->start, 0);
    float *truth = tl_init_time_read(ctx, start, 1, leads);
    const float *context = tl_init_time_read_context(ctx, start);
    v->latest = context + (size_t)(v->shared.nowcasters[0]->context - 1) * v->pixels;
    for (size_t i = 0; i < size; i++)
        if (isnan(v->latest[i % v->pixels]))
            truth[i] = NAN;
    v->truth = truth;
    if (tl_is_all_nan(truth, size))
        return;
    if (is_shown)
        tl_panels_add(&v->panels, "truth", truth);

    for (int model = 0; tl_ok(ctx) && model < v->shared.count; model++) {
        sample(ctx, v, model);
        for (int lead = 0; tl_ok(ctx) && lead < leads; lead++)
            score_frame(ctx, v, model, lead, frame_of(v, lead, 0));
        if (is_shown)
            show_model(ctx, v, model);
    }

    const float *extrapolated = score_baselines(ctx, v, context);
    if (is_shown)
        tl_panels_add(&v->panels, "extrapolation", extrapolated);
}

/* The ranks take turns, in such a way that rank 0 has the start that is shown. */
static void score_starts(tl_ctx *ctx, verification *v)
{
    size_t n_starts = v->accumulator.n_starts, size = (size_t)v->accumulator.leads * v->pixels;
    v->ensemble = TL_NEW(ctx, float, (size_t)v->members * size);
    v->mean = TL_NEW(ctx, float, size);
    v->reliability = tl_reliability_new(ctx, &v->accumulator);

    size_t ranks = (size_t)tl_comm_own().size;
    size_t first = (v->shown_start + (size_t)tl_comm_own().rank) % ranks;
    tl_start_progress progress = tl_start_progress_begin("", n_starts);
    for (v->start = first; tl_ok(ctx) && v->start < n_starts; v->start += ranks) {
        tl_scope scope = tl_scope_open(ctx);
        score_start(ctx, v);
        /* The panels keep the frames of the start that is shown. */
        if (v->start == v->shown_start)
            tl_scope_merge(ctx, scope);
        else
            tl_scope_close(ctx, scope);
        tl_start_progress_note(ctx, &progress, TL_MIN(v->start + ranks, n_starts));
    }
    tl_comm_sum(ctx, v->accumulator.sums, v->accumulator.n_sums);
    tl_comm_sum(ctx, v->reliability.sums, v->reliability.n_sums);
}

static json_t *cases_json(tl_ctx *ctx, const verification *v)
{
    json_t *cases = json_array();
    for (size_t s = 0; s < v->accumulator.n_starts; s++) {
        tl_init_time start = tl_verify_starts_get(&v->shared, s, 0);
        json_t *row =
            json_pack("{ss ss*}", "date", tl_date_label(start.time).text, "event", tl_init_time_event(start));
        tl_check(ctx, row, "the name of an event is not valid UTF-8");
        json_array_append_new(cases, row);
    }
    return cases;
}

/* The fields of the JSON that only nowcasts have. */
static json_t *own_fields(tl_ctx *ctx, const verification *v)
{
    const tl_accumulator *accumulator = &v->accumulator;
    static const char *const baseline_keys[TL_NOWCAST_BASELINES] = {[TL_PERSISTENCE] = "persistence_crps",
                                                                    [TL_EXTRAPOLATION] = "extrapolation_crps",
                                                                    [TL_NO_RAIN] = "no_rain_crps"};
    const tl_cell overall = {.lead = TL_ALL_LEADS, .threshold = TL_NO_THRESHOLD};

    double crps = tl_accumulator_score(accumulator, 0, overall, TL_METRIC_CRPS);
    double plain_crps = tl_accumulator_score(accumulator, 0, overall, TL_METRIC_PLAIN_CRPS);

    json_t *fields = tl_sampling_json(ctx, v->shared.nowcasters[0], &v->sampling);
    json_object_set_new(fields, "variable", json_string(accumulator->quantities.items->name));
    json_object_set_new(fields, "cases", cases_json(ctx, v));
    json_object_set_new(fields, "crps", tl_json_real(crps));
    json_object_set_new(fields, "plain_crps", tl_json_real(plain_crps));
    for (int b = 0; b < TL_NOWCAST_BASELINES; b++) {
        double own =
            tl_accumulator_score(accumulator, accumulator->systems.n_models + b, overall, TL_METRIC_CRPS);
        json_object_set_new(fields, baseline_keys[b], tl_json_real(own));
    }
    json_object_set_new(fields, "reliability", tl_reliability_json(&v->reliability));
    tl_check(ctx, !isnan(crps), "every pixel of every start is masked; give other dates");
    return fields;
}

static void write_panels(tl_ctx *ctx, FILE *out, const void *payload)
{
    const tl_panels *panels = &((const verification *)payload)->panels;
    fprintf(out,
            "<img style=\"max-width:100%%\" alt=\"Context, truth, members and mean from %s\" src=\"%s\">\n",
            tl_date_label(panels->start.time).text, tl_picture_data_url(ctx, tl_panels_draw(ctx, panels)));
}

static void write_reliability(tl_ctx *ctx, FILE *out, const void *payload)
{
    tl_reliability_write(ctx, out, &((const verification *)payload)->reliability);
}

static tl_report_content report_content(tl_ctx *ctx, const verification *v)
{
    const tl_nowcast_domain *domain = &v->shared.nowcasters[0]->domain;
    double km = domain->radar->pixel_km * domain->pooling;
    const char *truth =
        tl_format(ctx, "the %s of <code>%s</code> (%d × %d pixels%s)", tl_echo_title(domain->radar->echo),
                  tl_html(ctx, tl_path_name(ctx, domain->radar->path)), domain->rows, domain->columns,
                  isfinite(km) ? tl_format(ctx, " of %.3g km", km) : "");
    return (tl_report_content){
        .forecasts = "nowcasts",
        .truth = truth,
        .methods = "Persistence keeps the latest frame, extrapolation carries it along the context's motion, "
                   "and no rain is zero everywhere. Masked pixels count nowhere. "
                   "The MSE, MAE, CSI and FSS are those "
                   "of single members, unless a row or a curve is that of their mean.",
        .sections = {{.id = "case", .title = "One case", .write = write_panels},
                     {.id = "reliability", .title = "Reliability", .write = write_reliability}},
        .curves_title = "Curves",
        .payload = v};
}

json_t *tl_verify_nowcasts(tl_ctx *ctx, const tl_verify_request *request, tl_sampling sampling)
{
    verification v = {
        .accumulator.scoring = &tl_nowcast_scoring, .sampling = sampling, .members = request->members};
    tl_accumulator *accumulator = &v.accumulator;
    v.shared = tl_verify_starts_open(ctx, request, accumulator);
    if (!tl_ok(ctx))
        return NULL;
    v.pixels = tl_nowcaster_pixels(v.shared.nowcasters[0]);
    v.shown_start = tl_request_shown_start(ctx, request, accumulator->starts, accumulator->n_starts);
    tl_accumulator_begin(ctx, accumulator);
    if (!tl_ok(ctx))
        return NULL;
    tl_comm_compare(ctx, accumulator->blocks.of_start, accumulator->n_starts * sizeof(int), "starts");

    for (int c = 0; c < request->count; c++)
        tl_recipe_protect_inputs(ctx, request->overwrite, v.shared.nowcasters[c]->recipe);
    tl_results results = tl_results_open(ctx, request);

    tl_init_time shown = tl_verify_starts_get(&v.shared, v.shown_start, 0);
    v.panels = (tl_panels){.start = shown,
                           .remark = tl_sampling_text(ctx, v.shared.nowcasters[0], &sampling),
                           .context = tl_init_time_read_context(ctx, shown),
                           .leads = accumulator->leads};
    score_starts(ctx, &v);
    if (!tl_ok(ctx) || !results.report)
        return NULL;

    tl_report_content content = report_content(ctx, &v);
    return tl_results_write(ctx, results, accumulator, own_fields(ctx, &v), &content);
}
