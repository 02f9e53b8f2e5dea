#include "verify/stations/section.h"

#include "plot/map.h"
#include "verify/figures.h"
#include "verify/verdicts.h"

static const tl_station_sums *sums_of(const tl_stations *stations, const tl_station_quantity *q, int system)
{
    return q->sums + (size_t)system * stations->sites->count;
}

static bool is_scored(const tl_stations *stations, size_t site)
{
    for (int q = 0; q < stations->n_quantities; q++)
        for (int m = 0; m < stations->accumulator->systems.n_models; m++)
            if (sums_of(stations, &stations->quantities[q], m)[site].pairs > 0)
                return true;
    return false;
}

static size_t count_scored(const tl_stations *stations)
{
    size_t count = 0;
    for (size_t s = 0; s < stations->sites->count; s++)
        count += is_scored(stations, s);
    return count;
}

static json_t *station_json(const tl_stations *stations, size_t index)
{
    const tl_systems *systems = &stations->accumulator->systems;
    json_t *scores = json_array();
    for (const tl_station_quantity *q = stations->quantities;
         q < stations->quantities + stations->n_quantities; q++) {
        for (int m = 0; m < systems->n_models; m++) {
            tl_station_sums sums = sums_of(stations, q, m)[index];
            if (sums.pairs > 0)
                json_array_append_new(scores, json_pack("{ss ss sI so so}", "model", systems->items[m].name,
                                                        "variable", tl_stations_quantity_name(stations, q),
                                                        "pairs", (json_int_t)sums.pairs, "bias",
                                                        tl_json_real(sums.error / sums.pairs), "rmse",
                                                        tl_json_real(sqrt(sums.squared_error / sums.pairs))));
        }
    }
    const tl_station_site *site = &stations->sites->items[index];
    return json_pack("{ss sf sf so so}", "station", site->name, "latitude", site->latitude, "longitude",
                     site->longitude, "elevation", tl_json_real(site->elevation), "scores", scores);
}

void tl_station_section_add_json(const tl_stations *stations, json_t *fields)
{
    json_t *variables = json_object(), *list = json_array();
    for (const tl_station_quantity *q = stations->quantities;
         q < stations->quantities + stations->n_quantities; q++)
        json_object_set_new(variables, tl_stations_quantity_name(stations, q),
                            json_pack("{sI sI sI sI}", "reports", (json_int_t)q->reports, "gross_errors",
                                      (json_int_t)q->far_off + (json_int_t)q->faults.impossible, "duplicates",
                                      (json_int_t)q->faults.duplicates, "conflicts",
                                      (json_int_t)q->faults.conflicting));
    for (size_t s = 0; s < stations->sites->count; s++)
        if (is_scored(stations, s))
            json_array_append_new(list, station_json(stations, s));

    tl_sampler_method method = stations->models[0].sampler.method;
    const tl_reports *reports = stations->observed.reports;
    json_object_set_new(fields, "observations",
                        json_pack("{sI sI sI sI sI ss sf so}", "rows", (json_int_t)reports->rows,
                                  "unplaced_rows", (json_int_t)reports->unplaced, "stations",
                                  (json_int_t)json_array_size(list), "outside", (json_int_t)stations->outside,
                                  "height_corrected", (json_int_t)stations->corrected, "interpolation",
                                  tl_interpolation_names[method.interpolation], "lapse_rate",
                                  1000 * method.lapse_rate, "variables", variables));
    json_object_set_new(fields, "stations", list);
}

const char *tl_station_section_truth(tl_ctx *ctx, const tl_stations *stations)
{
    size_t count = count_scored(stations);
    return tl_format(ctx, "the reports of %zu station%s", count, count == 1 ? "" : "s");
}

static void write_methods(FILE *out, const tl_stations *stations)
{
    static const char *const ways[TL_INTERPOLATIONS] = {[TL_BILINEAR] = "interpolated bilinearly from",
                                                        [TL_NEAREST_POINT] = "taken at the nearest point of",
                                                        [TL_NEAREST_LAND] =
                                                            "taken at the nearest land point of"};
    tl_sampler_method method = stations->models[0].sampler.method;
    fprintf(
        out,
        "<p class=\"note\">Each model is %s its own grid, and all are scored on the same reports, with equal "
        "weights. Of the %zu stations, %zu lie outside a grid. At %zu, both the elevation and the models' "
        "orography are known, and temperatures are corrected by %g K per km. Persistence keeps a station's "
        "report "
        "at the start. Climatology is the mean of its other reports in the month, at the same time of "
        "day.</p>",
        ways[method.interpolation], stations->sites->count, stations->outside, stations->corrected,
        1000 * method.lapse_rate);
}

/* The quantities with the most familiar first, followed by NULL. */
static const tl_station_quantity *const *in_order(tl_ctx *ctx, const tl_stations *stations)
{
    const tl_station_quantity **ordered =
        TL_NEW(ctx, const tl_station_quantity *, (size_t)stations->n_quantities + 1);
    const int *order = tl_figures_familiar_first(ctx, stations->accumulator->quantities);
    int count = 0;
    for (int i = 0; i < stations->accumulator->quantities.count; i++)
        for (int q = 0; q < stations->n_quantities; q++)
            if (stations->quantities[q].quantity == order[i])
                ordered[count++] = &stations->quantities[q];
    return ordered;
}

static void write_counts(tl_ctx *ctx, FILE *out, const tl_stations *stations)
{
    fputs("<div class=\"card\"><table><tr><th></th><th>Reports scored</th><th>Gross "
          "errors</th><th>Duplicates</th>"
          "<th>Conflicts</th></tr>",
          out);
    for (const tl_station_quantity *const *next = in_order(ctx, stations); *next; next++) {
        const tl_station_quantity *q = *next;
        fprintf(out, "<tr><th scope=\"row\">%s</th><td>%zu</td><td>%zu</td><td>%zu</td><td>%zu</td></tr>",
                tl_html(ctx, tl_stations_quantity_name(stations, q)), q->reports,
                q->far_off + q->faults.impossible, q->faults.duplicates, q->faults.conflicting);
    }
    fputs("</table></div>\n", out);
}

/* Returns [site], which is NaN where the model is not scored. */
static float *biases_of(tl_ctx *ctx, const tl_stations *stations, const tl_station_quantity *q, int model)
{
    const tl_station_sums *sums = sums_of(stations, q, model);
    float *biases = TL_NEW(ctx, float, stations->sites->count);
    for (size_t s = 0; s < stations->sites->count; s++)
        biases[s] = sums[s].pairs > 0 ? (float)(sums[s].error / sums[s].pairs) : NAN;
    return biases;
}

static double score_of(tl_station_sums sums, tl_metric metric)
{
    return metric == TL_METRIC_CRPS ? sums.crps / sums.pairs : sqrt(sums.squared_error / sums.pairs);
}

/* Returns [site]: by how many per cent the model's headline score is below that of the reference. */
static float *gains_of(tl_ctx *ctx, const tl_stations *stations, const tl_station_quantity *q, int model)
{
    const tl_station_sums *own = sums_of(stations, q, model);
    const tl_station_sums *theirs =
        sums_of(stations, q, tl_verdicts_reference(&stations->accumulator->systems));
    tl_metric metric = tl_figures_headline(stations->accumulator);
    float *gains = TL_NEW(ctx, float, stations->sites->count);
    for (size_t s = 0; s < stations->sites->count; s++) {
        double gain = 100 * (1 - score_of(own[s], metric) / score_of(theirs[s], metric));
        gains[s] = fabs(gain) < 1e6 ? (float)gain : NAN;
    }
    return gains;
}

/* A row of maps for each model. The biases share their colours, and so do the gains. */
static void write_maps(tl_ctx *ctx, FILE *out, const tl_stations *stations, const tl_station_quantity *q,
                       const tl_map_dots *dots)
{
    const tl_systems *systems = &stations->accumulator->systems;
    int reference = tl_verdicts_reference(systems);
    const float *biases[TL_MOST_CHECKPOINTS], *gains[TL_MOST_CHECKPOINTS] = {0};
    tl_map_colours of_biases = tl_map_colours_new(TL_SIGNED_COLOURS),
                   of_gains = tl_map_colours_new(TL_GAIN_COLOURS);
    for (int m = 0; m < systems->n_models; m++) {
        biases[m] = biases_of(ctx, stations, q, m);
        tl_map_colours_cover_dots(ctx, &of_biases, dots, biases[m]);
        if (m != reference) {
            gains[m] = gains_of(ctx, stations, q, m);
            tl_map_colours_cover_dots(ctx, &of_gains, dots, gains[m]);
        }
    }

    const char *metric = tl_metrics[tl_figures_headline(stations->accumulator)].title;
    fputs("<div class=\"row\">", out);
    for (int m = 0; m < systems->n_models; m++) {
        const char *name = systems->items[m].name;
        tl_map_write_dots(ctx, out, dots, biases[m], of_biases, tl_format(ctx, "%s: bias", name));
        if (gains[m])
            tl_map_write_dots(
                ctx, out, dots, gains[m], of_gains,
                tl_format(ctx, "%s: gain in %s over %s, %%", name, metric, systems->items[reference].name));
    }
    fputs("</div>", out);
}

void tl_station_section_write(tl_ctx *ctx, FILE *out, const tl_stations *stations)
{
    enum { UNFOLDED = 2 };
    write_methods(out, stations);
    write_counts(ctx, out, stations);

    size_t count = stations->sites->count, n_scored = 0;
    tl_vec *places = TL_NEW(ctx, tl_vec, count), *scored = TL_NEW(ctx, tl_vec, count);
    const char **names = TL_NEW(ctx, const char *, count);
    for (size_t s = 0; s < count; s++) {
        names[s] = stations->sites->items[s].name;
        places[s] = scored[n_scored] = tl_site_place(&stations->sites->items[s]);
        n_scored += is_scored(stations, s);
    }
    tl_map_view view = tl_map_view_of_places(ctx, scored, n_scored);
    tl_map_dots dots = tl_map_dots_new(ctx, &view, places, names, count);
    fprintf(out,
            "<p class=\"note\">The maps are over all leads. The bias is forecast minus report, and a gain "
            "above zero "
            "is an improvement. A station shows its name under the pointer.%s</p>\n",
            tl_map_view_credit(&view));

    int shown = 0;
    for (const tl_station_quantity *const *next = in_order(ctx, stations); *next; next++) {
        const tl_station_quantity *q = *next;
        if (q->reports == 0)
            continue;
        tl_scope scope = tl_scope_open(ctx);
        fprintf(out, "<details%s><summary>%s</summary>", shown++ < UNFOLDED ? " open" : "",
                tl_html(ctx, tl_figures_quantity(ctx, stations->accumulator, q->quantity)));
        write_maps(ctx, out, stations, q, &dots);
        fputs("</details>\n", out);
        tl_scope_close(ctx, scope);
    }
}
