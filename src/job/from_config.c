#include "job/from_config.h"

#include "base/text.h"
#include "recipe/anemoi/translate.h"

enum { MAX_NAMED = 3 };

static const char *path_of(const json_t *report)
{
    return tl_json_string(report, "path", "the config");
}

/* Fails, and names the first obstacles, if any stops one of these two things. */
static void refuse_obstacles(tl_ctx *ctx, const json_t *report, const char *stops, const char *or_stops)
{
    const json_t *all = tl_json_at(report, "obstacles");
    const char *text = "";
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *obstacle = json_array_get(all, i), *stopped = tl_json_at(obstacle, "stops");
        if (!tl_json_has(stopped, stops) && !tl_json_has(stopped, or_stops))
            continue;
        if (count < MAX_NAMED)
            text = tl_format(ctx, "%s%s%.300s; %.250s", text, count > 0 ? ". Also, " : "",
                             tl_json_string(obstacle, "cause", ""), tl_json_string(obstacle, "remedy", ""));
        count++;
    }
    if (count > MAX_NAMED)
        text = tl_format(ctx, "%s. tl-inspect lists all %zu obstacles", text, count);
    tl_check(ctx, count == 0, "%s: %s", path_of(report), text);
}

/* The parts of the base's own config, or NULL if tlkit wrote the base. */
static const json_t *parts_of_base(tl_ctx *ctx, const tl_checkpoint *base)
{
    const tl_anemoi_config *config = base && !base->file ? tl_anemoi_config_open(ctx, base->path) : NULL;
    if (!config)
        return NULL;
    return tl_json_at(tl_translate(ctx, config, (tl_translate_options){0}), TL_FROM_CONFIG ".parts");
}

/* A list of the options in which the model is not the config's, or "". A deterministic base may gain noise.
 */
static const char *differences(tl_ctx *ctx, const json_t *report, const tl_model_config *model,
                               const char **first)
{
    const char *list = "";
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        const char *path = tl_model_slot_path(ctx, slots.items[i]);
        const json_t *stated = json_object_get(tl_json_at(report, "options"), path);
        bool awaits_noise = tl_after(path, "noise.") && model->noise.channels == 0;
        if (!stated || awaits_noise || !tl_model_slot_applies(model, slots.items[i]))
            continue;

        const char *own = tl_translate_slot_text(ctx, model, slots.items[i]),
                   *setting = tl_json_string(stated, "setting", "");
        if (tl_json_has(tl_json_at(stated, "value"), own))
            continue;
        *first = *list ? *first : setting;
        list = tl_format(ctx, "%s%s%s is %s, not %s", list, *list ? "; " : "", setting,
                         tl_json_string(stated, "value", ""), own);
    }
    return list;
}

static void compare_with_base(tl_ctx *ctx, const json_t *report, const tl_checkpoint *base)
{
    const char *first = NULL, *list = differences(ctx, report, base->config, &first);
    tl_check(
        ctx, !first,
        "%s: its model is not that of %s: its %.1200s. The weights fix these; correct the config, or add "
        "model=null to keep the checkpoint's",
        path_of(report), base->path, list);

    static const char *const settings[] = {"model.bounding", "data.processors"};
    const json_t *theirs = parts_of_base(ctx, base);
    for (size_t i = 0; theirs && i < TL_COUNT(settings); i++) {
        const json_t *ours = json_object_get(tl_json_at(report, "parts"), settings[i]);
        tl_check(ctx, !ours || json_equal(ours, json_object_get(theirs, settings[i])),
                 "%s: its %s differs from that of %s, and tlkit keeps the checkpoint's; add " TL_IGNORE_KEY
                 "=%s to accept that",
                 path_of(report), settings[i], base->path, settings[i]);
    }
    if (!theirs && json_object_size(json_object_get(tl_json_at(report, "parts"), "data.processors")) > 0)
        tl_note(ctx,
                "config      data.processors is not compared with the checkpoint's, which stay as they are");
}

void tl_from_config_check_start(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *base)
{
    const json_t *report = tl_json_at(settings, TL_FROM_CONFIG), *notes = tl_json_at(report, "notes");
    if (!report)
        return;
    refuse_obstacles(ctx, report, TL_ALL_TRAINING, base ? TL_FINE_TUNING : TL_NEW_MODELS);
    if (base && base->config && tl_ok(ctx))
        compare_with_base(ctx, report, base);

    tl_note(ctx, "config      %s is Anemoi's; tl-inspect prints the equal recipe", path_of(report));
    for (size_t i = 0; i < json_array_size(notes); i++)
        tl_note(ctx, "            %s", json_string_value(json_array_get(notes, i)));
}

void tl_from_config_check_graph(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *kept)
{
    const json_t *report = tl_json_at(settings, TL_FROM_CONFIG);
    if (json_array_size(tl_json_at(report, "obstacles")) == 0 || !tl_ok(ctx))
        return;
    if (!json_equal(tl_json_at(report, "parts.graph"), tl_json_at(parts_of_base(ctx, kept), "graph")))
        refuse_obstacles(ctx, report, TL_NEW_GRAPHS, TL_NEW_GRAPHS);
}

/* Whether the bounds of the config, as "parts" has them, are on the outputs on which the model has its own.
 * From scratch, tlkit knows only the bound at zero. */
static bool has_bounds(tl_ctx *ctx, const tl_model_config *model, const json_t *stated, bool is_new)
{
    json_t *theirs = tl_json_own(ctx, json_object()), *ours = tl_json_own(ctx, json_object()), *bound;
    const char *index;
    json_object_foreach ((json_t *)stated, index, bound) {
        if (is_new && !tl_json_has(tl_json_at(bound, "_target_"), "ReluBounding"))
            return false;
        const json_t *names = tl_json_at(bound, "variables");
        for (int v = model->variables.n_forcings; v < model->variables.count; v++)
            if (json_object_get(names, model->variables.items[v].name))
                json_object_set_new(theirs, model->variables.items[v].name, json_true());
    }

    tl_named_bounds bounds = tl_model_config_bounds(ctx, model);
    for (size_t b = 0; b < bounds.count; b++)
        for (size_t i = 0; i < bounds.items[b].count; i++)
            json_object_set_new(ours, bounds.items[b].names[i], json_true());
    return json_equal(ours, theirs);
}

void tl_from_config_check_model(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *base,
                                const tl_model_config *model)
{
    const json_t *report = tl_json_at(settings, TL_FROM_CONFIG);
    if (!report || !tl_ok(ctx))
        return;

    const char *first = NULL, *list = differences(ctx, report, model, &first);
    tl_check(ctx, !first,
             "%s: no recipe gives its model: its %.1200s. Add " TL_IGNORE_KEY
             "=%s, and so on, to take tlkit's",
             path_of(report), list, first);

    /* Those of a checkpoint of Anemoi's have been compared in full. */
    const json_t *bounds = json_object_get(tl_json_at(report, "parts"), "model.bounding");
    tl_check(ctx, !bounds || (base && !base->file) || has_bounds(ctx, model, bounds, !base),
             "%s: its model.bounding is not the model's, which %s; add " TL_IGNORE_KEY
             "=model.bounding to accept that",
             path_of(report),
             base ? "keeps the checkpoint's bounds" : "bounds precipitation at zero and nothing else");
}
