#include "dataset/views/parts.h"

#include "base/date.h"
#include "base/text.h"

typedef struct {
    const tl_combination *combination;
    const tl_dataset *first, *other;
} pair;

static void check_dates(tl_ctx *ctx, pair p)
{
    size_t count = p.first->n_dates;
    bool same = p.other->n_dates == count &&
                (count == 0 || memcmp(p.first->dates, p.other->dates, count * sizeof(int64_t)) == 0);
    tl_check(ctx, same, "%s needs the same dates in its parts, but %s, and %s; add adjust: dates",
             p.combination->key, tl_dataset_dates_text(ctx, p.first), tl_dataset_dates_text(ctx, p.other));
}

/* The points of a description are only near the real ones. */
static void check_points(tl_ctx *ctx, pair p)
{
    tl_check(ctx, p.first->n_points == p.other->n_points,
             "%s needs the same points in its parts, but %s has %zu, and %s has %zu; cut them alike",
             p.combination->key, p.first->path, p.first->n_points, p.other->path, p.other->n_points);
    for (size_t i = 0; tl_ok(ctx) && !p.first->described && i < p.first->n_points; i++)
        tl_check(
            ctx, tl_chord(p.first->places[i], p.other->places[i]) <= TL_SAME_PLACE,
            "%s needs the same points in its parts, but point %zu of %s lies at %g, %g, and that of %s at "
            "%g, %g; put them on one grid",
            p.combination->key, i, p.first->path, p.first->latitudes[i], p.first->longitudes[i],
            p.other->path, p.other->latitudes[i], p.other->longitudes[i]);
}

/* An option of check_variables_compatibility is true, or names the variables that it applies to. */
static void refuse_difference(tl_ctx *ctx, pair p, const char *name, const char *option, const char *of_first,
                              const char *of_other)
{
    const json_t *ignored = json_object_get(p.combination->compatibility, option);
    tl_check(ctx, json_is_true(ignored) || tl_json_has(ignored, name),
             "%s has %s as %s in %s, and as %s in %s; make them alike or, if they are, add "
             "check_variables_compatibility: {%s: [%s]}",
             p.combination->key, name, of_first, p.first->path, of_other, p.other->path, option, name);
}

static bool units_differ(tl_ctx *ctx, const char *one, const char *other)
{
    if (!*one || !*other || tl_equal(one, other))
        return false;
    tl_conversion conversion;
    return !tl_units_convert(ctx, one, other, "", &conversion) || tl_converts(conversion);
}

/* What only one part states counts as the same. */
static void check_meaning(tl_ctx *ctx, pair p, size_t field)
{
    const tl_field *one = &p.first->fields[field], *other = &p.other->fields[field];
    tl_meaning a = one->meaning, b = other->meaning;
    if (units_differ(ctx, a.units, b.units)) {
        /* Anemoi does not notice that `rescale` changes units, and so accepts this. */
        if (one->rescaled || other->rescaled)
            tl_note(ctx, "warning     %s has %s in %s in one part, and in %s in another", p.combination->key,
                    one->name, a.units, b.units);
        else
            refuse_difference(ctx, p, one->name, "ignore_units", a.units, b.units);
    }

    bool have_periods = a.period > 0 && b.period > 0;
    if (have_periods && a.process != b.process)
        refuse_difference(ctx, p, one->name, "ignore_time_processing", tl_process_names[a.process],
                          tl_process_names[b.process]);
    if (have_periods && a.period != b.period)
        refuse_difference(ctx, p, one->name, "ignore_processing_period",
                          tl_duration_label((double)a.period).text, tl_duration_label((double)b.period).text);

    bool have_levels = a.level_type && b.level_type;
    if (have_levels && !tl_equal(a.level_type, b.level_type) &&
        (tl_among(a.level_type, "pl ml sfc") || tl_among(b.level_type, "pl ml sfc")))
        refuse_difference(ctx, p, one->name, "ignore_type_of_level", a.level_type, b.level_type);
}

static void check_has_variables(tl_ctx *ctx, pair p, const tl_dataset *dataset, const tl_dataset *wanted)
{
    for (size_t f = 0; f < wanted->n_fields; f++)
        tl_check(ctx, tl_dataset_field(dataset, wanted->fields[f].name) >= 0,
                 "%s needs the same variables in its parts, but %s has %s, and %s does not; add adjust: "
                 "variables, or select the same ones",
                 p.combination->key, wanted->path, wanted->fields[f].name, dataset->path);
}

static void check_variables(tl_ctx *ctx, pair p)
{
    size_t n_same = 0, n_common = TL_MIN(p.first->n_fields, p.other->n_fields);
    while (n_same < n_common && tl_equal(p.first->fields[n_same].name, p.other->fields[n_same].name))
        n_same++;

    if (n_same < TL_MAX(p.first->n_fields, p.other->n_fields)) {
        check_has_variables(ctx, p, p.first, p.other);
        check_has_variables(ctx, p, p.other, p.first);
        tl_fail(ctx,
                "%s needs the same names in the same order, but variable %zu differs between %s and %s; add "
                "reorder: sort to each part",
                p.combination->key, n_same + 1, p.first->path, p.other->path);
    }
    for (size_t f = 0; tl_ok(ctx) && f < n_same; f++)
        check_meaning(ctx, p, f);
}

bool tl_parts_agree(tl_ctx *ctx, const tl_combination *c, unsigned sameness)
{
    for (size_t i = 1; tl_ok(ctx) && i < c->count; i++) {
        pair p = {.combination = c, .first = &c->parts[0]->dataset, .other = &c->parts[i]->dataset};
        int64_t one = p.first->frequency, other = p.other->frequency;
        tl_check(
            ctx, one == other || one == 0 || other == 0,
            "%s needs the same frequency in its parts, but %s has %s, and %s has %s; set frequency in each",
            c->key, p.first->path, tl_duration_label((double)one).text, p.other->path,
            tl_duration_label((double)other).text);
        tl_check(ctx, !(sameness & TL_SAME_MEMBERS) || p.first->n_members == p.other->n_members,
                 "%s needs as many members in each part, but %s has %zu, and %s has %zu; choose with number",
                 c->key, p.first->path, p.first->n_members, p.other->path, p.other->n_members);
        if (sameness & TL_SAME_DATES)
            check_dates(ctx, p);
        if (sameness & TL_SAME_POINTS)
            check_points(ctx, p);
        if (sameness & TL_SAME_VARIABLES)
            check_variables(ctx, p);
    }
    return tl_ok(ctx);
}
