#include "verify/forecast/checkpoints.h"

#include "base/text.h"
#include "checkpoint/collective.h"
#include "job/locate.h"

static const json_t *stored_recipe(const tl_checkpoint *checkpoint)
{
    return checkpoint ? tl_json_at(checkpoint->description, "recipe") : NULL;
}

static bool is_regional(const tl_checkpoint *checkpoint)
{
    return checkpoint->graphs->n_regional > 0;
}

/* One recipe serves a base and its fine-tunes, so what it says of a model or a graph is left out. */
static bool is_about_data(tl_ctx *ctx, const char *key, bool with_domains)
{
    const char *group = tl_format(ctx, "%.*s", (int)strcspn(key, "."), key);
    if (tl_equal(group, "domains"))
        return with_domains && !tl_among(tl_last_part(key),
                                         "mesh_level margin_km loss_share boundary_km rim max_distance_km");
    return tl_after(key, "variables.rename") ||
           !tl_among(group, "graph model loss stages variables ensemble");
}

static json_t *settings_for(tl_ctx *ctx, const tl_verify_request *request, const tl_checkpoint *checkpoint,
                            bool with_domains)
{
    json_t *kept = tl_json_own(ctx, json_object());
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)request->settings, key, value)
        if (is_about_data(ctx, key, with_domains))
            json_object_set(kept, key, value);

    if (with_domains && request->domain)
        return tl_domain_choose(ctx, kept, stored_recipe(checkpoint), request->domain);
    return kept;
}

/* The global dataset that the checkpoint was trained on, if this machine has it; otherwise NULL. */
static json_t *own_global_dataset(tl_ctx *ctx, const tl_verify_request *request,
                                  const tl_checkpoint *checkpoint)
{
    json_t *dataset = json_object_get(stored_recipe(checkpoint), "global");
    return tl_locate_finds(ctx, dataset, json_object_get(request->settings, "data.search")) ? dataset : NULL;
}

bool tl_checkpoints_open(tl_ctx *ctx, const tl_verify_request *request, tl_job **jobs)
{
    /* A base's path to its data is seldom one of this machine, so it may borrow that of its fine-tune. */
    const tl_checkpoint *checkpoints[TL_MOST_CHECKPOINTS] = {0};
    json_t *borrowed_global = NULL;
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        checkpoints[c] = tl_checkpoint_open_collective(ctx, NULL, request->paths[c], NULL);
        if (checkpoints[c] && !borrowed_global)
            borrowed_global = own_global_dataset(ctx, request, checkpoints[c]);
    }

    for (int c = 0; c < request->count; c++) {
        if (!tl_ok(ctx) || !checkpoints[c])
            return false;

        tl_scope scope = tl_scope_labelled(ctx, request->paths[c]);
        json_t *settings = settings_for(ctx, request, checkpoints[c], is_regional(checkpoints[c]));
        bool lacks_global =
            !json_object_get(settings, "global") && !own_global_dataset(ctx, request, checkpoints[c]);
        if (settings && borrowed_global && lacks_global)
            json_object_set(settings, "global", borrowed_global);

        jobs[c] = tl_job_new(ctx, TL_FORECAST, checkpoints[c], settings, 0);
        tl_scope_merge(ctx, scope);
    }
    return tl_ok(ctx);
}

const tl_job *tl_checkpoints_reference(tl_job *const *jobs, int count)
{
    const tl_job *best = count > 0 ? jobs[0] : NULL;
    for (int c = 1; c < count; c++) {
        int order = TL_COMPARE(jobs[c]->network->graphs->n_regional, best->network->graphs->n_regional);
        if (order == 0)
            order = TL_COMPARE(jobs[c]->network->config->variables.n_outputs,
                               best->network->config->variables.n_outputs);
        if (order > 0)
            best = jobs[c];
    }
    return best;
}

tl_recipe *tl_checkpoints_recipe(tl_ctx *ctx, const tl_verify_request *request, const tl_job *reference)
{
    const tl_checkpoint *base = reference ? reference->base : NULL;
    json_t *settings = settings_for(ctx, request, base, !base || is_regional(base) || !request->domain);
    return tl_recipe_new(ctx, settings, stored_recipe(base), TL_OF_MODEL | TL_OF_RUN);
}
