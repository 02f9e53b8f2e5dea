#include "forecast/quantity.h"

#include "base/quantile.h"
#include "base/text.h"
#include "forecast/outputs.h"
#include "formats/short_names.h"

#include <stdlib.h>

static bool answers_to(const tl_variable *variable, const char *name)
{
    return name && (tl_equal(variable->name, name) ||
                    (variable->former_name && tl_equal(variable->former_name, name)));
}

int tl_same_output(const tl_variables *variables, const tl_variable *other)
{
    int found = -1;
    for (int o = 0; o < variables->n_outputs; o++) {
        const tl_variable *variable = tl_output(variables, o);
        if (tl_equal(variable->name, other->name))
            return o;
        if (answers_to(variable, other->name) || answers_to(variable, other->former_name))
            found = o;
    }
    return found;
}

static void set_thresholds(tl_quantity *quantity, const double *values, int count, double unit)
{
    quantity->n_thresholds = count;
    for (int t = 0; t < count; t++)
        quantity->thresholds[t] = values[t] * unit;
}

/* Of precipitation, which ECMWF gives in metres and others in millimetres. */
static bool is_in_metres(const tl_variable *variable)
{
    const char *units = variable->meaning.units;
    if (*units)
        return tl_equal(units, "m") || tl_after(units, "m of water") || tl_after(units, "met");
    /* No precipitation has a standard deviation of 5 cm. */
    return !(variable->stdev > 0.05);
}

/* `second` is the other component of a speed, or NULL. */
static tl_quantity describe(const char *name, const tl_variable *first, const tl_variable *second)
{
    static const double rain_mm[] = {0.5, 2, 5, 10}; /* in a step */
    /* In m/s: where Beaufort's moderate breeze, strong breeze and gale begin. */
    static const double wind[] = {5.5, 10.8, 17.2};
    tl_quantity quantity = {.name = name, .units = first->meaning.units, .parts = {first, second}};
    tl_split_level(name, &quantity.level);

    if (tl_among(name, "tp cp lsp sf")) {
        quantity.millimetre = is_in_metres(first) ? 1e-3 : 1;
        set_thresholds(&quantity, rain_mm, TL_COUNT(rain_mm), quantity.millimetre);
    } else if (second || tl_among(name, "10si 100si ws 10fg")) {
        set_thresholds(&quantity, wind, TL_COUNT(wind), 1);
    }
    return quantity;
}

/* Of the quantity with this name in any letter case. An unknown name is an error of that option. */
static int index_of(tl_ctx *ctx, tl_quantities all, const char *option, const char *name)
{
    int nearest = 0;
    for (int q = 0; q < all.count; q++) {
        if (tl_equal(all.items[q].name, name))
            return q;
        if (tl_edit_distance(name, all.items[q].name) < tl_edit_distance(name, all.items[nearest].name))
            nearest = q;
    }
    if (tl_edit_distance(name, all.items[nearest].name) > 0)
        tl_fail_usage(ctx, "--%s names %.100s, which the model does not forecast; did you mean %s?", option,
                      name, all.items[nearest].name);
    return nearest;
}

static void add_threshold(tl_ctx *ctx, tl_quantity *quantity, double value)
{
    for (int t = 0; t < quantity->n_thresholds; t++)
        if (quantity->thresholds[t] == value)
            return;
    if (tl_require(ctx, quantity->n_thresholds < TL_MAX_NUMBERS, "--thresholds has over %d for %s",
                   TL_MAX_NUMBERS, quantity->name))
        quantity->thresholds[quantity->n_thresholds++] = value;
}

/* The first entry for a quantity replaces its usual thresholds, and further ones add to them. */
static void take_thresholds(tl_ctx *ctx, tl_quantities all, const char *text)
{
    tl_named_list given = tl_named_numbers(ctx, text, 0, "thresholds", "tp=0.001,0.01,2t=273.15");
    bool *replaced = TL_NEW(ctx, bool, (size_t)all.count);
    for (const tl_named *entry = given.items; entry < given.items + given.count; entry++) {
        int q = index_of(ctx, all, "thresholds", entry->name);
        tl_quantity *quantity = &all.items[q];
        if (!replaced[q])
            quantity->n_thresholds = 0;
        replaced[q] = true;

        for (int i = 0; i < entry->count; i++)
            add_threshold(ctx, quantity, entry->numbers[i]);
        tl_sort_doubles(quantity->thresholds, (size_t)quantity->n_thresholds);
    }
}

static const tl_variable *output_named(const tl_variables *variables, const char *name)
{
    int output = tl_same_output(variables, &(tl_variable){.name = name});
    return output < 0 ? NULL : tl_output(variables, output);
}

/* The outputs, and then the speeds of winds that the model gives only as components. */
static tl_quantities all_quantities(tl_ctx *ctx, const tl_variables *variables)
{
    static const struct {
        const char *speed, *u, *v;
    } winds[] = {{"10si", "10u", "10v"}, {"100si", "100u", "100v"}};
    tl_quantities all = {.items = TL_NEW(ctx, tl_quantity, (size_t)variables->n_outputs + TL_COUNT(winds))};
    for (int o = 0; o < variables->n_outputs; o++)
        all.items[all.count++] = describe(tl_output(variables, o)->name, tl_output(variables, o), NULL);

    for (size_t w = 0; w < TL_COUNT(winds); w++) {
        const tl_variable *u = output_named(variables, winds[w].u), *v = output_named(variables, winds[w].v);
        if (u && v && !output_named(variables, winds[w].speed))
            all.items[all.count++] = describe(winds[w].speed, u, v);
    }
    return all;
}

tl_quantities tl_quantities_new(tl_ctx *ctx, const tl_variables *variables, const char *chosen,
                                const char *thresholds)
{
    tl_quantities all = all_quantities(ctx, variables);
    take_thresholds(ctx, all, thresholds);
    tl_words names = tl_split(ctx, chosen, ", ");
    if (names.count == 0)
        return all;

    tl_quantities some = {.items = TL_NEW(ctx, tl_quantity, (size_t)all.count)};
    bool *taken = TL_NEW(ctx, bool, (size_t)all.count);
    for (size_t n = 0; n < names.count; n++) {
        int q = index_of(ctx, all, "variables", names.items[n]);
        if (!taken[q])
            some.items[some.count++] = all.items[q];
        taken[q] = true;
    }
    return some;
}
