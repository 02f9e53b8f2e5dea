#include "checkpoint/folder.h"

#include "formats/safetensors.h"
#include "remote/object.h"

const char *tl_folder_step_file(tl_ctx *ctx, int step)
{
    return tl_format(ctx, "step-%06d.safetensors", step);
}

const json_t *tl_folder_glance(tl_ctx *ctx, const char *path)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    json_t *description = json_incref((json_t *)tl_safetensors_read_description(ctx, path));
    if (!tl_object_has_failed(ctx))
        tl_recover(ctx);
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, description);
}

bool tl_folder_stopped_early(const json_t *last)
{
    json_int_t patience = json_integer_value(json_object_get(tl_json_at(last, "recipe"), "train.patience"));
    return json_is_true(tl_json_at(last, "finished")) && patience > 0 &&
           tl_json_int(last, "validations_without_gain", 0) >= patience;
}

const char *tl_folder_weights_file(tl_ctx *ctx, const json_t *last)
{
    if (tl_folder_stopped_early(last) && tl_json_at(last, "best"))
        return TL_BEST_FILE;
    if (json_is_true(tl_json_at(last, "probe.diverged")))
        return tl_folder_step_file(ctx, tl_json_int(last, "sound_step", 0));
    return TL_LAST_FILE;
}
