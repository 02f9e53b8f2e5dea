#include "forecast/metadata.h"

#include "base/text.h"
#include "dataset/plausible.h"

bool tl_is_usual_pressure(int level)
{
    bool is_stratospheric = level <= 3 || level == 5 || level == 7 || level == 15;
    return level > 0 && level <= 1100 && (is_stratospheric || level % 10 == 0 || level % 25 == 0);
}

const char *tl_bare_name(tl_ctx *ctx, const char *name, tl_meaning meaning, int *level)
{
    char *bare = tl_lower(ctx, name), *ending = strrchr(bare, '_');
    if (ending && meaning.period > 0 && tl_equal(ending + 1, tl_process_names[meaning.process]))
        *ending = '\0';

    /* A level that the data has in both kinds is named with its kind. */
    ending = strrchr(bare, '_');
    if (ending && meaning.level_type && tl_equal(ending + 1, meaning.level_type))
        *ending = '\0';

    /* netCDF files have a leading number at the end: t2m for 2t, and u10 for 10u. */
    if (tl_among(bare, "t2m d2m u10 v10 u100 v100 si10 fg10")) {
        int letters = (int)strcspn(bare, "0123456789"), digits = (int)strspn(bare + letters, "0123456789");
        bare = tl_format(ctx, "%.*s%.*s", digits, bare + letters, letters, bare);
    }
    return tl_parameter_of(ctx, bare, level);
}

/* The globe's field if that states its units, else the region's if that does; or NULL. */
static const tl_field *field_with_units(const tl_source *source, const tl_variable *variable)
{
    for (int p = TL_GLOBE; p >= TL_REGION; p--) {
        const tl_dataset *dataset = source->grid->parts[p].dataset;
        int field = dataset ? tl_variable_map_find_field(dataset, variable) : -1;
        if (field >= 0 && *dataset->fields[field].meaning.units)
            return &dataset->fields[field];
    }
    return NULL;
}

/* Most of Anemoi's checkpoints state no units. The data's are the model's if the model was fed with it. A
 * forecast reads no diagnostics, so theirs count only if the model's statistics do not speak against them. */
static const char *units_of(tl_ctx *ctx, const tl_source *source, const tl_variable *variable)
{
    if (*variable->meaning.units)
        return variable->meaning.units;
    const tl_field *field = field_with_units(source, variable);
    if (field && field->in_use)
        return field->meaning.units;

    const char *evident = tl_plausible_for(ctx, variable).units;
    if (!field)
        return evident;
    tl_conversion to;
    bool are_related = *evident && tl_units_convert(ctx, field->meaning.units, evident, variable->name, &to);
    if (are_related)
        return tl_converts(to) ? evident : field->meaning.units;

    /* The data's values may be so many times the model's for another period or climate. Per cent, or a prefix
     * such as milli, would make it more. */
    const double widest = 30;
    double ratio =
        hypot(field->statistics.mean, field->statistics.stdev) / hypot(variable->mean, variable->stdev);
    return ratio > widest || ratio < 1 / widest ? "" : field->meaning.units;
}

static bool covers_period(const tl_variable *variable)
{
    tl_process process = variable->meaning.process;
    return (process != TL_SUM && process != TL_OTHER_PROCESS) ||
           tl_meaning_has_period(variable->name, variable->meaning) ||
           (variable->former_name && tl_meaning_has_period(variable->former_name, variable->meaning));
}

/* The level in the name of a variable of the upper air whose kind of level is not stated; else -1. */
static int unexplained_level(tl_ctx *ctx, const tl_variable *variable)
{
    int level;
    const char *parameter = tl_bare_name(ctx, variable->name, variable->meaning, &level);
    return !variable->meaning.level_type && tl_is_upper_air(parameter) ? level : -1;
}

/* Names do not tell model levels from pressure levels, but the numbers of all of them together do. */
static void infer_pressure_levels(tl_ctx *ctx, tl_variables *all)
{
    for (const tl_variable *v = all->items; v < all->items + all->count; v++)
        if (unexplained_level(ctx, v) >= 0 && !tl_is_usual_pressure(unexplained_level(ctx, v)))
            return;
    for (tl_variable *v = all->items; v < all->items + all->count; v++)
        if (unexplained_level(ctx, v) >= 0)
            v->meaning.level_type = "pl";
}

const tl_variables *tl_forecast_metadata(tl_ctx *ctx, const tl_source *source)
{
    tl_variables *all = TL_NEW(ctx, tl_variables, 1);
    *all = *source->variables;
    all->items = TL_NEW(ctx, tl_variable, (size_t)all->count);
    for (int i = 0; i < all->count; i++) {
        tl_variable *v = &all->items[i];
        *v = source->variables->items[i];
        v->meaning.units = units_of(ctx, source, v);
        if (v->meaning.period <= 0)
            v->meaning.period = covers_period(v) ? source->timestep : 0;
        /* Datasets also say "sfc" of a level that they know only from a name. */
        if (v->meaning.level_type && tl_equal(v->meaning.level_type, "sfc"))
            v->meaning.level_type = NULL;
    }
    infer_pressure_levels(ctx, all);
    return all;
}
