#include "producers/habits.h"

#include <fnmatch.h>
#include <strings.h>

bool tl_habits_fit(const char *pattern, const char *text)
{
    if (!strpbrk(pattern, "*?["))
        return strcasecmp(pattern, text) == 0;
    return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

static const char *level_text(tl_ctx *ctx, tl_level level)
{
    if (level.kind == TL_HEIGHT_LEVEL)
        return level.value == 0 ? "surface" : tl_format(ctx, "%gm", level.value);
    if (level.kind == TL_PRESSURE_LEVEL)
        return tl_format(ctx, "%ghPa", level.value);
    if (level.kind == TL_MODEL_LEVEL)
        return tl_format(ctx, "model%g", level.value);
    return level.label ? level.label : "none";
}

static bool has_value(tl_ctx *ctx, const tl_habit_subject *field, const char *key, const char *pattern)
{
    if (tl_equal(key, "parameter"))
        return tl_habits_fit(pattern, field->parameter);
    if (tl_equal(key, "units"))
        return tl_habits_fit(pattern, field->units);
    if (tl_equal(key, "level"))
        return tl_habits_fit(pattern, level_text(ctx, field->level));
    return field->holds(ctx, field->source, key, pattern);
}

/* Every key needs a value that fits one of its patterns. */
static bool fits_alternative(tl_ctx *ctx, const tl_habit_subject *field, json_t *alternative)
{
    const char *key;
    json_t *patterns;
    json_object_foreach (alternative, key, patterns) {
        size_t i = 0, count = json_array_size(patterns);
        while (i < count && !has_value(ctx, field, key, json_string_value(json_array_get(patterns, i))))
            i++;
        if (i == count)
            return false;
    }
    return true;
}

static bool meets(tl_ctx *ctx, const tl_habit_subject *field, const json_t *condition)
{
    for (size_t i = 0; i < json_array_size(condition); i++)
        if (fits_alternative(ctx, field, json_array_get(condition, i)))
            return true;
    return false;
}

static void overlay(tl_habit *habit, const tl_habit *later)
{
    habit->parameter = later->parameter ? later->parameter : habit->parameter;
    habit->units = later->units ? later->units : habit->units;
    habit->level = later->level ? later->level : habit->level;
    habit->process = later->process ? later->process : habit->process;
    habit->period = later->period ? later->period : habit->period;
    habit->axes = later->axes ? later->axes : habit->axes;
    habit->saturation = later->saturation ? later->saturation : habit->saturation;
    habit->height_axis = later->height_axis ? later->height_axis : habit->height_axis;
    habit->centre = later->centre ? later->centre : habit->centre;
}

static void apply_rule(tl_ctx *ctx, const tl_producer_rule *rule, tl_habit_subject *field, tl_habit *habit)
{
    tl_habit effect = rule->habit;
    if (rule->rename) {
        effect.parameter = json_string_value(json_object_get(rule->rename, tl_lower(ctx, field->parameter)));
        if (!effect.parameter)
            return;
    }
    if ((rule->when && !meets(ctx, field, rule->when)) || meets(ctx, field, rule->unless))
        return;

    overlay(habit, &effect);
    field->parameter = effect.parameter ? effect.parameter : field->parameter;
    field->units = effect.units ? effect.units : field->units;
    field->level = effect.level ? *effect.level : field->level;
}

tl_habit tl_habits_of(tl_ctx *ctx, tl_producer_tables tables, tl_habit_subject field)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_habit habit = {0};
    for (size_t t = 0; t < tables.count; t++) {
        const tl_producer_table *table = &tables.items[t];
        if (table->when && !meets(ctx, &field, table->when))
            continue;
        for (size_t r = 0; r < table->n_rules; r++)
            apply_rule(ctx, &table->rules[r], &field, &habit);
    }
    tl_scope_close(ctx, scope);
    return habit;
}
