#include "verify/forecast/case_study.h"

#include "base/text.h"
#include "verify/figures.h"
#include "verify/verdicts.h"

static size_t nearest_point(const tl_cutout *grid, tl_vec place)
{
    size_t nearest = 0, first = 0;
    double best = -INFINITY;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        for (size_t i = 0; i < part->count; i++) {
            double closeness = tl_dot(place, part->places[i]);
            if (closeness > best) {
                best = closeness;
                nearest = first + i;
            }
        }
        first += part->count;
    }
    return nearest;
}

static void find_places(tl_ctx *ctx, tl_case_study *study, const char *text)
{
    tl_named_list given = tl_named_numbers(ctx, text, 2, "places", "Madrid=40.4,-3.7,Oslo=59.9,10.7");
    study->places = TL_NEW(ctx, tl_shown_place, (size_t)given.count);
    study->n_places = given.count;

    for (int p = 0; p < given.count; p++) {
        const char *name = given.items[p].name;
        double latitude = given.items[p].numbers[0], longitude = given.items[p].numbers[1];
        if (fabs(latitude) > 90)
            tl_fail_usage(ctx, "--places: %s has the latitude %g; give latitude, then longitude", name,
                          latitude);

        tl_vec place = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
        study->places[p] =
            (tl_shown_place){.name = name, .point = nearest_point(study->analysis->source.grid, place)};
    }
}

static tl_shown_forecast shown_forecast_new(tl_ctx *ctx, const tl_case_study *study, int members)
{
    size_t in_series = (size_t)study->n_places * (size_t)study->accumulator->leads * (size_t)members;
    size_t in_maps = (size_t)study->n_leads * study->mapped.count;
    return (tl_shown_forecast){.members = members,
                               .mean = TL_NEW(ctx, float, in_maps),
                               .spread = members > 1 ? TL_NEW(ctx, float, in_maps) : NULL,
                               .series = TL_NEW(ctx, float, in_series)};
}

static void show_quantity(tl_ctx *ctx, tl_case_study *study, int quantity)
{
    const tl_systems *systems = &study->accumulator->systems;
    tl_shown_quantity *shown = &study->shown[study->n_shown++];
    shown->quantity = quantity;
    shown->analysis = shown_forecast_new(ctx, study, 1);
    shown->models = TL_NEW(ctx, tl_shown_forecast, (size_t)systems->n_models);
    for (int m = 0; m < systems->n_models; m++)
        shown->models[m] = shown_forecast_new(ctx, study, systems->items[m].members);
}

static void choose_leads(tl_case_study *study)
{
    int leads = study->accumulator->leads;
    study->n_leads = TL_MIN(leads, TL_MAPPED_LEADS);
    for (int i = 0; i < study->n_leads; i++)
        study->leads[i] = tl_verdicts_shown_lead(i, TL_MAPPED_LEADS, leads) + 1;
}

tl_case_study tl_case_study_new(tl_ctx *ctx, const tl_accumulator *accumulator, tl_analysis *analysis,
                                const tl_verify_request *request)
{
    tl_case_study study = {.accumulator = accumulator, .analysis = analysis};
    study.start = tl_request_shown_start(ctx, request, accumulator->starts, accumulator->n_starts);
    find_places(ctx, &study, request->places);

    choose_leads(&study);

    /* The land-sea mask comes with any date. */
    tl_analysis_read(ctx, analysis, accumulator->starts[study.start]);
    study.view = tl_map_view_new(ctx, analysis->source.grid, analysis->land);
    study.mapped = tl_map_view_narrow(ctx, &study.view);

    const int *familiar_first = tl_figures_familiar_first(ctx, accumulator->quantities);
    for (int i = 0; i < accumulator->quantities.count && study.n_shown < TL_MOST_SHOWN; i++) {
        int quantity = request->variables ? i : familiar_first[i];
        if (tl_area_has(accumulator->areas.items, quantity))
            show_quantity(ctx, &study, quantity);
    }
    return study;
}

float *tl_case_study_series(const tl_case_study *study, const tl_shown_forecast *forecast, int place)
{
    return forecast->series + (size_t)place * (size_t)study->accumulator->leads * (size_t)forecast->members;
}

static void keep_maps(const tl_case_study *study, const tl_shown_quantity *shown,
                      const tl_shown_forecast *model, int which_lead, const tl_case *c)
{
    size_t first = (size_t)which_lead * study->mapped.count;
    for (size_t i = 0; i < study->mapped.count; i++) {
        int32_t point = study->mapped.points[i];
        shown->analysis.mean[first + i] = c->truth[point];
        model->mean[first + i] = c->mean[point];
        if (model->spread)
            model->spread[first + i] = (float)sqrt(c->variance[point]);
    }
}

static void keep(const tl_case_study *study, const tl_shown_quantity *shown, tl_case_id id, const tl_case *c)
{
    const tl_shown_forecast *model = &shown->models[id.system];
    for (int p = 0; p < study->n_places; p++) {
        size_t point = study->places[p].point;
        tl_case_study_series(study, &shown->analysis, p)[id.lead - 1] = c->truth[point];
        for (int m = 0; m < c->members; m++)
            tl_case_study_series(study, model, p)[(id.lead - 1) * c->members + m] =
                tl_case_member(c, m)[point];
    }
    for (int which = 0; which < study->n_leads; which++)
        if (study->leads[which] == id.lead)
            keep_maps(study, shown, model, which, c);
}

void tl_case_study_add(const tl_case_study *study, tl_case_id id, const tl_case *c)
{
    if (id.start != study->start)
        return;
    for (const tl_shown_quantity *shown = study->shown; shown < study->shown + study->n_shown; shown++)
        if (shown->quantity == id.quantity)
            keep(study, shown, id, c);
}
