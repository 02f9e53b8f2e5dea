/* Up to anemoi-models 0.6, a stage's kernels stand under model.layer_kernels.<stage>, and its activation is
 * the name of a class of torch.nn. Declared in import.h. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

/* Later releases would ignore both, and their stages have kernels of their own. */
static bool has_old_layout(const tl_import *import)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (tl_json_at(tl_import_stage(import, stage), "layer_kernels"))
            return false;
    return tl_import_release(import, "anemoi.models") <= 6 && !tl_json_at(import->config, "model.encoders");
}

static void move_kernels(tl_ctx *ctx, json_t *model, const char *stage)
{
    json_t *block = tl_json_at(model, stage), *shared = tl_json_at(model, "layer_kernels");
    if (!json_is_object(block))
        return;

    json_t *stated = tl_json_at(shared, stage),
           *kernels = json_is_object(stated) ? json_incref(stated) : json_object();
    json_object_set_new(block, "layer_kernels", kernels);
    if (kernels == stated)
        json_object_del(shared, stage);

    /* These releases do not read a kernel for the activation. */
    const char *by_default = tl_after(tl_import_class(block), "GNN") ? "SiLU" : "GELU";
    const char *class = tl_format(ctx, "torch.nn.%.100s", tl_json_string(block, "activation", by_default));
    json_object_set_new(kernels, "Activation", json_pack("{ss}", "_target_", class));
    json_object_del(block, "activation");
}

const json_t *tl_import_with_stage_kernels(tl_ctx *ctx, const tl_import *import)
{
    if (!has_old_layout(import))
        return import->config;

    json_t *config = tl_json_own(ctx, json_deep_copy(import->config));
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        move_kernels(ctx, tl_json_at(config, "model"), tl_set_names[stage]);
    return config;
}
