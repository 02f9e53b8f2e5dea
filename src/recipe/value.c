#include "recipe/value.h"

#include "base/lists.h"
#include "base/memory.h"
#include "base/text.h"
#include "dataset/views/definition.h"
#include "recipe/keys.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

/* An open end of a period. */
static const int64_t forever = INT64_MAX / 4;

static void require_utf8(tl_ctx *ctx, const json_t *value)
{
    tl_json_text(ctx, value, 0);
}

/* "a,b" as the list [a, b]. */
static const json_t *list_of(tl_ctx *ctx, const char *text)
{
    json_t *list = tl_json_own(ctx, json_array());
    tl_words words = tl_split(ctx, text, ",");
    for (size_t i = 0; i < words.count; i++)
        json_array_append_new(list, json_string_nocheck(words.items[i]));
    return list;
}

/* YAML allows numbers such as 5_000. */
static const char *without_underscores(tl_ctx *ctx, const char *text)
{
    char *digits = TL_NEW(ctx, char, strlen(text) + 1);
    size_t length = 0;
    for (const char *c = text; *c; c++)
        if (*c != '_')
            digits[length++] = *c;
    return digits;
}

/* NaN for "auto". */
static double parse_number(tl_ctx *ctx, const tl_setting *setting, const char *key, const char *text)
{
    bool may_be_auto = setting->low < 0 || (setting->initial && tl_equal(setting->initial, "auto"));
    if (may_be_auto && tl_equal(tl_lower(ctx, text), "auto"))
        return NAN;

    const char *digits = without_underscores(ctx, text);
    char *end;
    double value = strtod(digits, &end), low = fmax(setting->low, 0);
    bool is_number = end != digits && *end == '\0';
    bool is_allowed =
        value >= low && value <= setting->high && (setting->kind != TL_INT || value == floor(value));
    if (!is_number || !is_allowed)
        tl_fail_usage(ctx, "%s is '%s'; give a %s from %.10g to %.10g%s", key, text,
                      setting->kind == TL_INT ? "whole number" : "number", low, setting->high,
                      may_be_auto ? ", or auto" : "");
    return tl_ok(ctx) ? value : 0;
}

static const char *parse_choice(tl_ctx *ctx, const char *key, const char *text, const char *choices)
{
    const char *choice = tl_lower(ctx, text);
    if (!tl_among(choice, choices))
        tl_fail_usage(ctx, "%s is '%s'; give one of: %s", key, text, choices);
    return choice;
}

static const char *parse_bool_or_choice(tl_ctx *ctx, const char *key, const char *text, const char *choices)
{
    if (tl_among(tl_lower(ctx, text), "yes on 1"))
        return "true";
    return tl_among(tl_lower(ctx, text), "no off 0") ? "false" : parse_choice(ctx, key, text, choices);
}

/* The year, month, day or time at one end of a period. Null leaves that end open. */
static tl_period parse_end(tl_ctx *ctx, const char *key, const json_t *value)
{
    tl_period date = {.first = -forever, .last = forever};
    if (value && !json_is_null(value) && !tl_date_parse(tl_json_spelling(ctx, value), &date))
        tl_fail_usage(
            ctx,
            "%s has '%s', which is no date with the year first; write it like [2021-09-01,2023-12-31T18]",
            key, tl_json_spelling(ctx, value));
    return date;
}

/* A list of two dates, with or without brackets, or one date that stands for both. */
static const tl_period *parse_period(tl_ctx *ctx, const char *key, const json_t *value)
{
    tl_period *period = TL_NEW(ctx, tl_period, 1);
    const char *text = json_string_value(value);
    /* One date may have a comma too, as in "March 1, 2024". */
    if (text && strchr(text, ',') && !tl_date_parse(text, period))
        value = list_of(ctx, text);

    bool is_list = json_is_array(value);
    if (is_list && json_array_size(value) != 2)
        tl_fail_usage(ctx, "%s needs a first and a last date, such as [2021-09-01,2023-12-31]", key);
    period->first = parse_end(ctx, key, is_list ? json_array_get(value, 0) : value).first;
    period->last = parse_end(ctx, key, is_list ? json_array_get(value, 1) : value).last;
    tl_check(ctx, period->first <= period->last, "%s ends before it starts; swap the dates", key);
    return period;
}

static const json_t *parse_names(tl_ctx *ctx, const char *key, const json_t *value)
{
    require_utf8(ctx, value);
    if (json_is_string(value))
        return tl_json_has(value, "auto") ? NULL : list_of(ctx, json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            tl_fail_usage(ctx, "%s has an empty entry; give a list of names, such as [tp,cp]", key);
    return value;
}

static const json_t *parse_map(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value)
{
    json_t *map = tl_json_own(ctx, json_object()), *item;
    const char *name;
    json_object_foreach ((json_t *)value, name, item) {
        if (json_is_null(item))
            continue;
        const char *text = tl_json_spelling(ctx, item);
        if (setting->kind == TL_TEXT_MAP) {
            json_object_set_new(map, name, json_string(text));
        } else {
            double number = parse_number(ctx, setting, tl_key_of_entry(ctx, key, name), tl_trim(ctx, text));
            json_object_set_new(map, name, json_real(number));
        }
    }
    return map;
}

static const char *parse_dataset(tl_ctx *ctx, const char *key, const json_t *value)
{
    require_utf8(ctx, value);
    if (!json_is_string(value) && !tl_definition_has_source(value))
        tl_fail_usage(ctx, "%s names no dataset; give a path, or add one as %s.dataset=PATH", key, key);
    return tl_json_spelling(ctx, value);
}

static void parse_scalar(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value,
                         void *field)
{
    const char *text = tl_json_spelling(ctx, value);
    if (setting->kind != TL_TEXT && setting->kind != TL_PATH)
        text = tl_trim(ctx, text);
    if (json_is_array(value))
        tl_fail_usage(ctx, "%s takes one value, not a list", key);
    require_utf8(ctx, value);

    double number;
    switch (setting->kind) {
    case TL_INT:
        number = parse_number(ctx, setting, key, text);
        *(int *)field = isnan(number) ? -1 : (int)number;
        break;
    case TL_REAL:
        *(double *)field = parse_number(ctx, setting, key, text);
        break;
    case TL_BOOL:
        *(bool *)field =
            tl_among(parse_choice(ctx, key, text, "true false yes no on off 1 0"), "true yes on 1");
        break;
    case TL_CHOICE:
        *(const char **)field = parse_choice(ctx, key, text, setting->initial);
        break;
    case TL_BOOL_OR_CHOICE:
        *(const char **)field = parse_bool_or_choice(ctx, key, text, setting->initial);
        break;
    case TL_DURATION:
        *(int64_t *)field = tl_duration_parse(text);
        if (*(int64_t *)field <= 0)
            tl_fail_usage(ctx, "%s is '%s'; give a duration such as 6h, 90m, 30s or 11:30:00", key, text);
        break;
    case TL_BYTES:
        *(int64_t *)field = tl_bytes_parse(text);
        if (*(int64_t *)field == 0 && !tl_equal(tl_lower(ctx, text), "auto"))
            tl_fail_usage(ctx,
                          "%s is '%s'; give a size with its unit, such as 20GiB, 40GB or 512MiB; or auto",
                          key, text);
        break;
    default:
        *(const char **)field = text;
    }
}

void tl_setting_parse(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value,
                      void *holder)
{
    if (!value || json_is_null(value)) {
        if (!setting->initial)
            return;
        value = tl_json_own(ctx, json_stringn(setting->initial, strcspn(setting->initial, " ")));
    }

    void *field = (char *)holder + setting->offset;
    if (setting->kind == TL_PERIOD)
        *(const tl_period **)field = parse_period(ctx, key, value);
    else if (setting->kind == TL_DATASET)
        *(const char **)field = parse_dataset(ctx, key, value);
    else if (setting->kind == TL_NAMES)
        *(const json_t **)field = parse_names(ctx, key, value);
    else if (tl_setting_is_map(setting))
        *(const json_t **)field = parse_map(ctx, setting, key, value);
    else
        parse_scalar(ctx, setting, key, value, field);
}

static json_t *date_json(int64_t time)
{
    return llabs(time) == forever ? json_null() : json_string(tl_date_label(time).text);
}

static json_t *duration_json(long long seconds)
{
    if (seconds == 0)
        return json_null();
    return seconds % 3600 == 0 ? json_sprintf("%lldh", seconds / 3600) : json_sprintf("%llds", seconds);
}

static json_t *bytes_json(long long bytes)
{
    if (bytes == 0)
        return json_string("auto");
    return bytes % (1 << 20) == 0 ? json_sprintf("%lldMiB", bytes >> 20) : json_sprintf("%lldB", bytes);
}

json_t *tl_setting_json(const tl_setting *setting, const void *holder)
{
    const void *field = (const char *)holder + setting->offset;
    switch (setting->kind) {
    case TL_INT:
        return *(const int *)field < 0 ? json_string("auto") : json_integer(*(const int *)field);
    case TL_REAL:
        return isnan(*(const double *)field) ? json_string("auto") : json_real(*(const double *)field);
    case TL_BOOL:
        return json_boolean(*(const bool *)field);
    case TL_DURATION:
        return duration_json(*(const int64_t *)field);
    case TL_BYTES:
        return bytes_json(*(const int64_t *)field);
    default:
        break;
    }

    /* The other kinds are pointers, which are NULL if the setting is not set. */
    const void *pointer = *(const void *const *)field;
    if (!pointer)
        return json_null();
    if (setting->kind == TL_BOOL_OR_CHOICE && tl_among(pointer, "false true"))
        return json_boolean(tl_equal(pointer, "true"));
    if (setting->kind == TL_DATASET && tl_definition_is_inline(pointer))
        return json_loads(pointer, 0, NULL);
    if (setting->kind == TL_PERIOD)
        return json_pack("[oo]", date_json(((const tl_period *)pointer)->first),
                         date_json(((const tl_period *)pointer)->last));
    return setting->kind == TL_NAMES || tl_setting_is_map(setting) ? json_deep_copy(pointer)
                                                                   : json_string(pointer);
}
