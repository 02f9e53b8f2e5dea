/* The operations on a view's variables. Declared in operations.h. */
#include "dataset/views/operations.h"

#include "base/text.h"
#include "dataset/name_list.h"

#include <float.h>
#include <stdlib.h>

const json_t *tl_view_as_list(tl_ctx *ctx, const json_t *value)
{
    return json_is_array(value) ? value : tl_json_own(ctx, json_pack("[O]", value));
}

/* The field that `key` names. It is 0 after an error. */
static size_t field_named(tl_ctx *ctx, const tl_view *view, const char *key, const char *name)
{
    const tl_dataset *dataset = &view->dataset;
    int field = tl_dataset_field(dataset, name);
    if (field >= 0)
        return (size_t)field;

    char names[900] = "";
    for (size_t f = 0; f < dataset->n_fields; f++)
        tl_name_list_add(names, sizeof names, dataset->fields[f].name);
    tl_fail(ctx, "%s names %.100s, which %s does not have; it has %s", key, name, dataset->path, names);
    return 0;
}

static const tl_view *choose_by_name(tl_ctx *ctx, const tl_view *view, const char *key, const json_t *names)
{
    size_t count = json_array_size(names);
    size_t *chosen = TL_NEW(ctx, size_t, count);
    bool *seen = TL_NEW(ctx, bool, view->dataset.n_fields);
    tl_check(ctx, count > 0, "%s leaves no variable of %s; keep at least one", key, view->dataset.path);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        const char *name = tl_json_spelling(ctx, json_array_get(names, i));
        chosen[i] = field_named(ctx, view, key, name);
        tl_check(ctx, !seen[chosen[i]], "%s names %s twice; remove one", key, name);
        seen[chosen[i]] = true;
    }
    return tl_ok(ctx) ? tl_view_choose_fields(ctx, view, chosen, count) : view;
}

const tl_view *tl_view_select(tl_ctx *ctx, const tl_view *view, const json_t *names)
{
    return choose_by_name(ctx, view, "select", tl_view_as_list(ctx, names));
}

const tl_view *tl_view_drop(tl_ctx *ctx, const tl_view *view, const json_t *names)
{
    const json_t *list = tl_view_as_list(ctx, names);
    bool *dropped = TL_NEW(ctx, bool, view->dataset.n_fields);
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(list); i++)
        dropped[field_named(ctx, view, "drop", tl_json_spelling(ctx, json_array_get(list, i)))] = true;

    json_t *left = tl_json_own(ctx, json_array());
    for (size_t f = 0; f < view->dataset.n_fields; f++)
        if (!dropped[f])
            json_array_append_new(left, json_string(view->dataset.fields[f].name));
    return choose_by_name(ctx, view, "drop", left);
}

typedef struct {
    const char *name;
    double rank;
    size_t tie_break; /* among equal ranks, before the names decide */
} ranked_name;

static int by_rank(const void *one, const void *other)
{
    const ranked_name *a = one, *b = other;
    if (a->rank != b->rank)
        return TL_COMPARE(a->rank, b->rank);
    return a->tie_break != b->tie_break ? TL_COMPARE(a->tie_break, b->tie_break) : strcmp(a->name, b->name);
}

/* The list of names that "sort", or a mapping from names to positions, stands for. */
static const json_t *names_in_order(tl_ctx *ctx, const tl_dataset *dataset, const json_t *order)
{
    ranked_name *entries = TL_NEW(ctx, ranked_name, dataset->n_fields + json_object_size(order));
    size_t count = 0;
    if (json_is_object(order)) {
        const char *name;
        json_t *position;
        json_object_foreach ((json_t *)order, name, position) {
            tl_check(ctx, json_is_number(position), "reorder must give %.100s a position, such as 0", name);
            entries[count] =
                (ranked_name){.name = name, .rank = json_number_value(position), .tie_break = count};
            count++;
        }
    } else if (tl_require(ctx, tl_json_has(order, "sort"),
                          "reorder must be sort, or a list of all variables")) {
        for (; count < dataset->n_fields; count++)
            entries[count].name = dataset->fields[count].name;
    }

    qsort(entries, count, sizeof *entries, by_rank);
    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(names, json_string(entries[i].name));
    return names;
}

const tl_view *tl_view_reorder(tl_ctx *ctx, const tl_view *view, const json_t *order)
{
    const json_t *names = json_is_array(order) ? order : names_in_order(ctx, &view->dataset, order);
    const tl_view *result = choose_by_name(ctx, view, "reorder", names);
    tl_check(ctx, result->dataset.n_fields == view->dataset.n_fields,
             "reorder names %zu of the %zu variables of %s; name them all, or use select",
             result->dataset.n_fields, view->dataset.n_fields, view->dataset.path);
    return result;
}

const tl_view *tl_view_rename(tl_ctx *ctx, const tl_view *view, const json_t *new_names)
{
    tl_check(ctx, json_is_object(new_names), "rename must map old names to new ones, such as {t2m: 2t}");
    tl_view *result = tl_view_copy(ctx, view);
    tl_field *fields = result->dataset.fields;

    const char *old_name;
    json_t *value;
    json_object_foreach ((json_t *)new_names, old_name, value) {
        tl_field *field = &fields[field_named(ctx, view, "rename", old_name)];
        tl_check(ctx, json_string_length(value) > 0 || json_is_integer(value),
                 "rename must give %.100s a new name", old_name);
        field->name = tl_json_spelling(ctx, value);
    }

    json_t *seen = tl_json_own(ctx, json_object());
    for (size_t f = 0; f < view->dataset.n_fields; f++) {
        tl_check(ctx, !json_object_get(seen, fields[f].name),
                 "rename gives %s two variables named %s; drop one, or rename it too", view->dataset.path,
                 fields[f].name);
        json_object_set(seen, fields[f].name, json_true());
    }
    return result;
}

/* Reads [scale, offset], {scale: , offset: } or [old units, new units]. Anemoi rounds both to float32. */
static tl_rescaling rescaling_of(tl_ctx *ctx, const char *name, const json_t *value)
{
    const json_t *first = json_is_array(value) ? json_array_get(value, 0) : json_object_get(value, "scale");
    const json_t *second = json_is_array(value) ? json_array_get(value, 1) : json_object_get(value, "offset");
    bool is_pair = json_array_size(value) == 2 || json_object_size(value) == 2;

    tl_conversion to = {.scale = json_number_value(first), .offset = json_number_value(second)};
    if (is_pair && json_is_array(value) && json_is_string(first) && json_is_string(second))
        tl_check(ctx, tl_units_convert(ctx, json_string_value(first), json_string_value(second), "", &to),
                 "rescale cannot convert %s from %.100s to %.100s; give [scale, offset]", name,
                 json_string_value(first), json_string_value(second));
    else
        tl_check(ctx, is_pair && json_is_number(first) && json_is_number(second),
                 "rescale must give %s a pair such as [0.01, 0], {scale: 0.01, offset: 0} or [Pa, hPa]",
                 name);

    if (!tl_require(ctx, fabs(to.scale) <= FLT_MAX && fabs(to.offset) <= FLT_MAX,
                    "rescale gives %s a number that is too large for float32", name))
        return (tl_rescaling){0};
    return (tl_rescaling){.scale = (float)to.scale, .offset = (float)to.offset};
}

/* `units` are the new ones, or "" if a factor leaves them unknown. */
static void rescale_field(tl_ctx *ctx, tl_view *view, size_t f, tl_rescaling step, const char *units)
{
    tl_field *field = &view->dataset.fields[f];
    field->statistics = tl_field_convert_statistics(
        field->statistics, (tl_conversion){.scale = step.scale, .offset = step.offset});
    field->meaning.units = units;
    field->rescaled = true;

    tl_view_field *details = &view->fields[f];
    details->tendencies.scale *= step.scale;
    json_t *metadata = tl_json_own(ctx, json_copy((json_t *)details->metadata));
    json_object_del(metadata, "units");
    if (*units)
        json_object_set_new(metadata, "units", json_string(units));
    details->metadata = metadata;
}

const tl_view *tl_view_rescale(tl_ctx *ctx, const tl_view *view, const json_t *rescalings)
{
    tl_check(ctx, json_is_object(rescalings), "rescale must map names to pairs, such as {msl: [Pa, hPa]}");
    tl_view *result = tl_view_copy(ctx, view);
    tl_rescaling *steps = TL_NEW(ctx, tl_rescaling, view->dataset.n_fields);
    bool *changes = TL_NEW(ctx, bool, view->dataset.n_fields);

    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)rescalings, name, value) {
        size_t f = field_named(ctx, view, "rescale", name);
        tl_check(ctx, !changes[f], "rescale names %s twice; remove one", view->dataset.fields[f].name);
        changes[f] = true;
        steps[f] = rescaling_of(ctx, name, value);
        const char *units = json_string_value(json_array_get(value, 1));
        rescale_field(ctx, result, f, steps[f], units ? units : "");
    }

    for (tl_piece *piece = result->pieces; piece < result->pieces + result->n_pieces; piece++) {
        tl_piece_field *fields = TL_NEW(ctx, tl_piece_field, piece->n_fields);
        for (size_t f = 0; f < piece->n_fields; f++) {
            fields[f] = piece->fields[f];
            if (!changes[fields[f].to])
                continue;
            tl_rescaling *step = TL_NEW(ctx, tl_rescaling, 1);
            *step = steps[fields[f].to];
            step->before = fields[f].rescaling;
            fields[f].rescaling = step;
        }
        piece->fields = fields;
    }
    return result;
}

/* The field of `other` that has the name of the view's. It is 0 after an error. */
static size_t counterpart(tl_ctx *ctx, const tl_view *view, size_t field, const tl_view *other)
{
    const char *name = view->dataset.fields[field].name;
    int found = tl_dataset_field(&other->dataset, name);
    tl_check(ctx, found >= 0, "%s is to give the statistics of %s, but has no %s; join it with one that does",
             other->dataset.path, view->dataset.path, name);
    return (size_t)TL_MAX(found, 0);
}

const tl_view *tl_view_tendencies(tl_ctx *ctx, const tl_view *view, const tl_view *other)
{
    tl_view *result = tl_view_copy(ctx, view);
    for (size_t f = 0; tl_ok(ctx) && f < view->dataset.n_fields; f++)
        result->fields[f].tendencies = other->fields[counterpart(ctx, view, f, other)].tendencies;
    return result;
}

const tl_view *tl_view_statistics(tl_ctx *ctx, const tl_view *view, const tl_view *other)
{
    tl_view *result = tl_view_copy(ctx, view);
    for (size_t f = 0; tl_ok(ctx) && f < view->dataset.n_fields; f++) {
        size_t from = counterpart(ctx, view, f, other);
        result->dataset.fields[f].statistics = other->dataset.fields[from].statistics;
        result->fields[f].statistics_estimated = false;
    }
    return tl_view_tendencies(ctx, result, other);
}
