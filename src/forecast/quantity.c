#include "forecast/quantity.h"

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
    for (quantity->n_thresholds = 0; quantity->n_thresholds < count; quantity->n_thresholds++)
        quantity->thresholds[quantity->n_thresholds] = values[quantity->n_thresholds] * unit;
}

static tl_quantity describe(const char *name, const tl_variable *first, const tl_variable *second)
{
    /* Millimetres in a step; and where Beaufort's moderate breeze, strong breeze and gale begin. */
    static const double rain[] = {0.5, 2, 5, 10}, wind[] = {5.5, 10.8, 17.2};
    tl_quantity quantity = {name, first->meaning.units, .parts = {first, second}};
    tl_split_level(name, &quantity.level);
    if (tl_among(name, "tp cp lsp sf")) {
        /* ECMWF has metres. Where units are not stated, no rain deviates by 5 cm of them. */
        bool metres = *quantity.units
                          ? tl_equal(quantity.units, "m") || tl_after(quantity.units, "m of water") ||
                                tl_after(quantity.units, "met")
                          : !(first->stdev > 0.05);
        quantity.millimetre = metres ? 1e-3 : 1;
        set_thresholds(&quantity, rain, TL_COUNT(rain), quantity.millimetre);
    } else if (second || tl_among(name, "10si 100si ws 10fg")) {
        set_thresholds(&quantity, wind, TL_COUNT(wind), 1);
    }
    return quantity;
}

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

static int compare_numbers(const void *a, const void *b)
{
    return TL_COMPARE(*(const double *)a, *(const double *)b);
}

static void take_thresholds(tl_ctx *ctx, tl_quantities all, const char *text)
{
    tl_named_list given = tl_named_numbers(ctx, text, 0, "thresholds", "tp=0.001,0.01,2t=273.15");
    bool *replaced = TL_NEW(ctx, bool, (size_t)all.count);
    for (const tl_named *entry = given.items; entry < given.items + given.count; entry++) {
        int q = index_of(ctx, all, "thresholds", entry->name);
        tl_quantity *quantity = &all.items[q];
        quantity->n_thresholds *= replaced[q];
        replaced[q] = true;
        for (int i = 0; i < entry->count; i++) {
            bool known = false;
            for (int t = 0; t < quantity->n_thresholds; t++)
                known |= quantity->thresholds[t] == entry->numbers[i];
            if (!known && tl_require(ctx, quantity->n_thresholds < TL_MAX_NUMBERS,
                                     "--thresholds has over %d for %s", TL_MAX_NUMBERS, quantity->name))
                quantity->thresholds[quantity->n_thresholds++] = entry->numbers[i];
        }
        qsort(quantity->thresholds, (size_t)quantity->n_thresholds, sizeof(double), compare_numbers);
    }
}

tl_quantities tl_quantities_new(tl_ctx *ctx, const tl_variables *variables, const char *chosen,
                                const char *thresholds)
{
    static const char *const speeds[][3] = {{"10si", "10u", "10v"}, {"100si", "100u", "100v"}};
    tl_quantities all = {TL_NEW(ctx, tl_quantity, (size_t)variables->n_outputs + TL_COUNT(speeds)), 0};
    for (int o = 0; o < variables->n_outputs; o++)
        all.items[all.count++] = describe(tl_output(variables, o)->name, tl_output(variables, o), NULL);
    for (size_t s = 0; s < TL_COUNT(speeds); s++) {
        int found[3];
        for (int i = 0; i < 3; i++)
            found[i] = tl_same_output(variables, &(tl_variable){.name = speeds[s][i]});
        if (found[0] < 0 && found[1] >= 0 && found[2] >= 0)
            all.items[all.count++] =
                describe(speeds[s][0], tl_output(variables, found[1]), tl_output(variables, found[2]));
    }
    take_thresholds(ctx, all, thresholds);
    tl_words names = tl_split(ctx, chosen, ", ");
    if (names.count == 0)
        return all;
    tl_quantities some = {TL_NEW(ctx, tl_quantity, (size_t)all.count), 0};
    bool *taken = TL_NEW(ctx, bool, (size_t)all.count);
    for (size_t n = 0; n < names.count; n++) {
        int q = index_of(ctx, all, "variables", names.items[n]);
        if (!taken[q])
            some.items[some.count++] = all.items[q];
        taken[q] = true;
    }
    return some;
}
