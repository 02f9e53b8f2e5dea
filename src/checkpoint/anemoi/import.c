/* Finding things in Anemoi's config, whose layout has changed between releases. */
#include "checkpoint/anemoi/import.h"

#include "base/text.h"
#include "checkpoint/obstacles.h"

#include <stdarg.h>

json_t *tl_import_only(const json_t *object)
{
    return json_object_size(object) == 1 ? json_object_iter_value(json_object_iter((json_t *)object)) : NULL;
}

const json_t *tl_import_setting(const tl_import *import, const json_t *root, const char *path)
{
    const json_t *value = tl_json_at(root, path), *named = tl_import_only(tl_json_at(value, "datasets"));
    if (!named && import->data && json_object_size(value) == 1)
        named = json_object_get(value, import->data);
    if (!named)
        return value;
    return json_is_null(named) ? NULL : named;
}

const char *tl_import_class(const json_t *block)
{
    return tl_last_part(tl_json_string(block, "_target_", ""));
}

void tl_import_refuse(tl_ctx *ctx, const tl_import *import, const char *format, ...)
{
    if (!tl_ok(ctx))
        return;
    char message[sizeof ctx->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    tl_fail(ctx, "%s", message);
    tl_obstacles_catch(ctx, import->checkpoint->description);
}

bool tl_import_is_refused(const tl_import *import)
{
    return tl_obstacles_count(import->checkpoint->description, TL_STOPS_FORECASTS) > 0;
}

void tl_import_limit(const tl_import *import, const char *key, const char *reason)
{
    json_t *description = import->checkpoint->description;
    if (tl_equal(key, "cannot_train"))
        tl_obstacles_add(description, TL_STOPS_TRAINING, reason, "set loss.function to train without it");
    else
        tl_obstacles_add(description, TL_STOPS_NEW_GRAPHS, reason,
                         "give a graph of anemoi-graphs as graph.file");
    if (json_object_get(description, key))
        return;

    /* A name in a pickle need not be UTF-8, and the limit must hold all the same. */
    json_t *text = json_string(reason);
    json_object_set_new(description, key, text ? text : json_string("one of its names is not UTF-8"));
}

const json_t *tl_import_stage(const tl_import *import, tl_set stage)
{
    const json_t *model = tl_json_at(import->config, "model"),
                 *block = tl_json_at(model, tl_set_names[stage]);
    if (block)
        return block;

    const json_t *mappers = tl_json_at(model, stage == TL_ENCODER ? "encoders" : "decoders");
    return tl_json_at(tl_import_only(mappers), "mapper");
}

bool tl_import_is_ensemble(const tl_import *import)
{
    return tl_equal(tl_import_class(tl_json_at(import->config, "model.model")), "AnemoiEnsModelEncProcDec");
}

json_t *tl_import_processors(const tl_import *import)
{
    return tl_json_at(tl_import_setting(import, import->config, "data"), "processors");
}
