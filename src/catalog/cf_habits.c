#include "catalog/cf_habits.h"

#include "base/date.h"
#include "producers/habits.h"

#include <math.h>

typedef struct {
    const tl_store *store;
    const tl_cf_axes *axes;
} source;

static const char *attribute_text(tl_ctx *ctx, const json_t *attributes, const char *name)
{
    const json_t *value = json_object_get(attributes, name);
    if (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    if (json_is_number(value))
        return tl_format(ctx, "%.10g", json_number_value(value));
    return json_is_string(value) ? json_string_value(value) : "";
}

/* The time between the variable's first two dates, or "". */
static const char *spacing_text(tl_ctx *ctx, const tl_cf_axes *axes)
{
    const tl_cf_coordinate *time = &axes->roles[TL_CF_VALID_TIME];
    if (!time->values || time->array->rank != 1 || time->array->shape[0] < 2)
        return "";
    double seconds = fabs(time->values[1] - time->values[0]);
    return seconds < INT32_MAX ? tl_format(ctx, "%s", tl_duration_label(seconds).text) : "";
}

static bool holds(tl_ctx *ctx, const void *payload, const char *key, const char *pattern)
{
    const source *file = payload;
    const tl_array *variable = file->axes->variable;
    bool found = false;
    if (tl_equal(key, "has")) {
        for (size_t i = 0; !found && i < file->store->count; i++)
            found = tl_habits_fit(pattern, file->store->arrays[i].name);
        return found;
    }
    if (tl_equal(key, "dimension")) {
        for (int d = 0; !found && d < variable->rank; d++)
            found = tl_habits_fit(pattern, variable->dimensions[d]);
        return found;
    }

    if (tl_equal(key, "variable"))
        return tl_habits_fit(pattern, variable->name);
    if (tl_equal(key, "spacing"))
        return tl_habits_fit(pattern, spacing_text(ctx, file->axes));
    const char *global = tl_after(key, "global.");
    return tl_habits_fit(pattern, global ? attribute_text(ctx, file->store->attributes, global)
                                         : attribute_text(ctx, variable->attributes, key));
}

tl_habit tl_cf_habits_of(tl_ctx *ctx, tl_producer_tables tables, const tl_store *store,
                         const tl_cf_axes *axes, const tl_field_identity *identity)
{
    return tl_habits_of(ctx, tables,
                        (tl_habit_subject){.parameter = identity->parameter,
                                           .units = identity->units,
                                           .level = identity->level,
                                           .holds = holds,
                                           .source = &(source){.store = store, .axes = axes}});
}
