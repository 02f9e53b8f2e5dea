#include "verify/forecast/case_study.h"

#include "base/text.h"
#include "forecast/init_times.h"

static size_t members_of(const tl_case_study *example, int system)
{
    return system < example->accumulator->n_checkpoints
               ? (size_t)example->accumulator->systems[system].members
               : 1;
}

static size_t nearest_point(const tl_cutout *grid, tl_vec place)
{
    size_t nearest = 0, point = 0;
    double best = -2;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        for (size_t i = 0; i < part->count; i++, point++) {
            double closeness = tl_dot(place, part->places[i]);
            nearest = closeness > best ? point : nearest;
            best = fmax(closeness, best);
        }
    }
    return nearest;
}

static void find_places(tl_ctx *ctx, tl_case_study *example, const char *text)
{
    tl_named_list given = tl_named_numbers(ctx, text, 2, "places", "Madrid=40.4,-3.7,Oslo=59.9,10.7");
    example->places = TL_NEW(ctx, tl_place_shown, (size_t)given.count);
    for (const tl_named *place = given.items; place < given.items + given.count; place++) {
        if (fabs(place->numbers[0]) > 90)
            tl_fail_usage(ctx, "--places: %s has the latitude %g; give latitude, then longitude", place->name,
                          place->numbers[0]);
        tl_vec at = tl_unit(TL_RADIANS(place->numbers[0]), TL_RADIANS(place->numbers[1]));
        example->places[example->n_places++] =
            (tl_place_shown){place->name, nearest_point(example->accumulator->truth->source.grid, at)};
    }
}

static size_t find_start(tl_ctx *ctx, tl_samples starts, const char *date)
{
    if (!date)
        return starts.count / 2;
    int64_t time = tl_date_option(ctx, "case", date).first;
    for (size_t s = 0; s < starts.count; s++)
        if (starts.times[s] == time)
            return s;
    tl_fail_usage(ctx, "--case is none of the starts, which run from %s to %s",
                  tl_date_label(starts.times[0]).text, tl_date_label(starts.times[starts.count - 1]).text);
    return 0;
}

static int interest_in(const tl_quantity *quantity)
{
    return tl_among(quantity->name, "2t 10si tp msl z_500 t_850") ? 2 : quantity->level < 0;
}

tl_case_study *tl_case_study_new(tl_ctx *ctx, const tl_accumulator *accumulator, const char *date,
                                 const char *places, bool chosen)
{
    tl_case_study *example = TL_NEW(ctx, tl_case_study, 1);
    size_t systems = (size_t)accumulator->n_checkpoints + 1;
    *example = (tl_case_study){accumulator, find_start(ctx, accumulator->starts, date),
                               .fields = TL_NEW(ctx, float *, systems),
                               .series = TL_NEW(ctx, float *, systems)};
    find_places(ctx, example, places);
    tl_quantities all = accumulator->truth->quantities;
    for (int interest = 2; interest >= 0; interest--)
        for (int q = 0; q < all.count && example->count < TL_MOST_SHOWN; q++)
            if (interest == (chosen ? 0 : interest_in(&all.items[q])))
                example->quantities[example->count++] = q;
    for (size_t s = 0; s < systems; s++) {
        example->fields[s] = TL_NEW(ctx, float, (size_t)example->count * 2 * accumulator->truth->points);
        example->series[s] = TL_NEW(ctx, float,
                                    (size_t)(example->count * example->n_places) *
                                        (size_t)accumulator->starts.steps * members_of(example, (int)s));
    }
    return example;
}

float *tl_case_study_field(const tl_case_study *example, int system, int shown, bool spread)
{
    return example->fields[system] + (size_t)(2 * shown + spread) * example->accumulator->truth->points;
}

float *tl_case_study_series(const tl_case_study *example, int system, int shown, int place)
{
    return example->series[system] + (size_t)(shown * example->n_places + place) *
                                         (size_t)example->accumulator->starts.steps *
                                         members_of(example, system);
}

void tl_case_study_add(const tl_case_study *example, int system, size_t start, int lead, int quantity,
                       const tl_case *c)
{
    int analysis = example->accumulator->n_checkpoints;
    for (int shown = 0; start == example->start && shown < example->count; shown++) {
        if (example->quantities[shown] != quantity)
            continue;
        for (int p = 0; p < example->n_places; p++) {
            size_t point = example->places[p].point;
            tl_case_study_series(example, analysis, shown, p)[lead - 1] = c->truth[point];
            for (int m = 0; m < c->members; m++)
                tl_case_study_series(example, system, shown, p)[(lead - 1) * c->members + m] =
                    c->values[(size_t)m * c->points + point];
        }
        if (lead < example->accumulator->starts.steps)
            continue;
        memcpy(tl_case_study_field(example, analysis, shown, false), c->truth, c->points * sizeof(float));
        memcpy(tl_case_study_field(example, system, shown, false), c->mean, c->points * sizeof(float));
        for (size_t i = 0; c->variance && i < c->points; i++)
            tl_case_study_field(example, system, shown, true)[i] = sqrtf(c->variance[i]);
    }
}
