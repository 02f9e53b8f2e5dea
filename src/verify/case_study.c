#include "verify/case_study.h"

#include "base/text.h"
#include "forecast/init_times.h"

static size_t members_of(const tl_example *example, int system)
{
    return system < example->tally->n_checkpoints ? (size_t)example->tally->systems[system].members : 1;
}

static size_t nearest_point(const tl_grid *grid, tl_vec place)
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

static void find_places(tl_ctx *ctx, tl_example *example, const char *text)
{
    tl_named_list given = tl_named_numbers(ctx, text, 2, "places", "Madrid=40.4,-3.7,Oslo=59.9,10.7");
    example->places = TL_NEW(ctx, tl_place_shown, (size_t)given.count);
    for (const tl_named *place = given.items; place < given.items + given.count; place++) {
        if (fabs(place->numbers[0]) > 90)
            tl_fail_usage(ctx, "--places: %s has the latitude %g; give latitude, then longitude", place->name,
                          place->numbers[0]);
        tl_vec at = tl_unit(TL_RADIANS(place->numbers[0]), TL_RADIANS(place->numbers[1]));
        example->places[example->n_places++] =
            (tl_place_shown){place->name, nearest_point(example->tally->truth->source.grid, at)};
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

tl_example *tl_example_new(tl_ctx *ctx, const tl_tally *tally, const char *date, const char *places,
                           bool chosen)
{
    tl_example *example = TL_NEW(ctx, tl_example, 1);
    size_t systems = (size_t)tally->n_checkpoints + 1;
    *example =
        (tl_example){tally, find_start(ctx, tally->starts, date), .fields = TL_NEW(ctx, float *, systems),
                     .series = TL_NEW(ctx, float *, systems)};
    find_places(ctx, example, places);
    tl_quantities all = tally->truth->quantities;
    for (int interest = 2; interest >= 0; interest--)
        for (int q = 0; q < all.count && example->count < TL_MOST_SHOWN; q++)
            if (interest == (chosen ? 0 : interest_in(&all.items[q])))
                example->quantities[example->count++] = q;
    for (size_t s = 0; s < systems; s++) {
        example->fields[s] = TL_NEW(ctx, float, (size_t)example->count * 2 * tally->truth->points);
        example->series[s] = TL_NEW(ctx, float,
                                    (size_t)(example->count * example->n_places) *
                                        (size_t)tally->starts.steps * members_of(example, (int)s));
    }
    return example;
}

float *tl_example_field(const tl_example *example, int system, int shown, bool spread)
{
    return example->fields[system] + (size_t)(2 * shown + spread) * example->tally->truth->points;
}

float *tl_example_series(const tl_example *example, int system, int shown, int place)
{
    return example->series[system] + (size_t)(shown * example->n_places + place) *
                                         (size_t)example->tally->starts.steps * members_of(example, system);
}

void tl_example_add(const tl_example *example, int system, size_t start, int lead, int quantity,
                    const tl_case *c)
{
    int analysis = example->tally->n_checkpoints;
    for (int shown = 0; start == example->start && shown < example->count; shown++) {
        if (example->quantities[shown] != quantity)
            continue;
        for (int p = 0; p < example->n_places; p++) {
            size_t point = example->places[p].point;
            tl_example_series(example, analysis, shown, p)[lead - 1] = c->truth[point];
            for (int m = 0; m < c->members; m++)
                tl_example_series(example, system, shown, p)[(lead - 1) * c->members + m] =
                    c->values[(size_t)m * c->points + point];
        }
        if (lead < example->tally->starts.steps)
            continue;
        memcpy(tl_example_field(example, analysis, shown, false), c->truth, c->points * sizeof(float));
        memcpy(tl_example_field(example, system, shown, false), c->mean, c->points * sizeof(float));
        for (size_t i = 0; c->variance && i < c->points; i++)
            tl_example_field(example, system, shown, true)[i] = sqrtf(c->variance[i]);
    }
}
