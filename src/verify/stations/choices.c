#include "verify/stations/choices.h"

#include "forecast/outputs.h"
#include "stations/variables.h"

#include <strings.h>

static tl_named_list thresholds_of(tl_ctx *ctx, const tl_verify_request *request)
{
    return tl_named_numbers(ctx, request->thresholds, 0, "thresholds", "tp=0.001,0.01,2t=273.15");
}

/* Appends the entry's numbers under a name to a list as it is typed, which may be NULL. */
static const char *append_thresholds(tl_ctx *ctx, const char *list, const char *name, const tl_named *entry)
{
    list = tl_format(ctx, "%s%s%s=", list ? list : "", list ? "," : "", name);
    for (int i = 0; i < entry->count; i++)
        list = tl_format(ctx, "%s%s%.17g", list, i > 0 ? "," : "", entry->numbers[i]);
    return list;
}

/* If only stations have the name, this is an output that it is made of; otherwise NULL. */
static const char *source_of(tl_ctx *ctx, const tl_variables *variables, const char *name)
{
    tl_station_variables all = tl_station_variables_new(ctx, tl_output(variables, 0), variables->n_outputs);
    int variable = tl_station_variables_find(&all, name);
    if (variable < 0) {
        int summed = tl_station_variables_find(&all, "tp");
        bool is_longer_sum = strncasecmp(name, "tp_", 3) == 0 && tl_duration_parse(name + 3) > 0;
        return is_longer_sum && summed >= 0 ? all.names[summed] : NULL;
    }

    bool *has = memset(TL_NEW(ctx, bool, (size_t)all.count), true, (size_t)variables->n_outputs);
    tl_station_formula found = tl_station_formula_find(ctx, &all, variable, has);
    bool is_on_grid = has[variable] || tl_among(all.names[variable], "10si 100si");
    return found.formula && !is_on_grid ? all.names[found.inputs[0]] : NULL;
}

tl_quantities tl_station_choices_of_grid(tl_ctx *ctx, const tl_verify_request *request,
                                         const tl_variables *variables)
{
    if (request->n_observations == 0)
        return tl_quantities_new(ctx, variables, request->variables, request->thresholds);

    const char *chosen = NULL, *in_their_place = NULL;
    tl_words names = tl_split(ctx, request->variables, ", ");
    for (size_t n = 0; n < names.count; n++) {
        const char *source = source_of(ctx, variables, names.items[n]);
        if (source)
            in_their_place = source;
        else
            chosen = tl_format(ctx, "%s,%s", chosen ? chosen : "", names.items[n]);
    }

    const char *thresholds = NULL;
    tl_named_list given = thresholds_of(ctx, request);
    for (const tl_named *entry = given.items; entry < given.items + given.count; entry++)
        if (!source_of(ctx, variables, entry->name))
            thresholds = append_thresholds(ctx, thresholds, entry->name, entry);
    return tl_quantities_new(ctx, variables, chosen ? chosen : in_their_place, thresholds);
}

bool tl_station_choices_name(tl_ctx *ctx, const tl_verify_request *request, const char *name)
{
    tl_words names = tl_split(ctx, request->variables, ", ");
    for (size_t n = 0; n < names.count; n++)
        if (strcasecmp(names.items[n], name) == 0)
            return true;
    return false;
}

tl_quantity tl_station_choices_quantity(tl_ctx *ctx, const tl_verify_request *request,
                                        const tl_variable *variable, const char *name)
{
    const char *thresholds = NULL;
    tl_named_list given = thresholds_of(ctx, request);
    for (const tl_named *entry = given.items; entry < given.items + given.count; entry++)
        if (strcasecmp(entry->name, name) == 0)
            thresholds = append_thresholds(ctx, thresholds, variable->name, entry);

    tl_variables alone = {.items = (tl_variable *)variable, .count = 1, .n_outputs = 1};
    tl_quantity quantity = *tl_quantities_new(ctx, &alone, NULL, thresholds).items;
    quantity.name = name;
    return quantity;
}
