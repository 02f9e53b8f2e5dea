#include "verify/systems.h"

#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "track/mlflow.h"

/* The file's name without its ending. A name such as last.ckpt says little, so its folder's name serves. */
static const char *default_name(tl_ctx *ctx, const char *path)
{
    const char *absolute = tl_path_absolute(ctx, NULL, path);
    char *name = tl_path_name(ctx, absolute);
    if (!tl_path_is_folder(path)) {
        char *dot = strrchr(name, '.');
        if (dot && dot > name)
            *dot = '\0';
        if (tl_among(name, "last best inference-last"))
            return tl_format(ctx, "%s%s", default_name(ctx, tl_path_parent(ctx, absolute)),
                             tl_equal(name, "best") ? " best" : "");
    }
    return tl_is_run_id(name) ? tl_format(ctx, "%.8s", name) : name;
}

static bool is_taken(const char *name, const tl_system *earlier, int count)
{
    for (int s = 0; s < count; s++)
        if (tl_equal(name, earlier[s].name))
            return true;
    return tl_among(name, "persistence climatology analysis");
}

tl_systems tl_systems_new(tl_ctx *ctx, const tl_verify_request *request, int baselines)
{
    static const char *const baseline_names[TL_BASELINES] = {[TL_PERSISTENCE] = "persistence",
                                                             [TL_CLIMATOLOGY] = "climatology"};
    tl_words names = tl_split(ctx, request->names, ",");
    if (request->names && names.count != (size_t)request->count)
        tl_fail_usage(ctx, "--names has %zu names for %d checkpoints; give one for each", names.count,
                      request->count);

    tl_systems systems = {.count = request->count + baselines, .n_models = request->count};
    systems.items = TL_NEW(ctx, tl_system, (size_t)systems.count);
    for (int s = 0; tl_ok(ctx) && s < request->count; s++) {
        const char *path = request->paths[s];
        const char *name = request->names ? names.items[s] : default_name(ctx, path);
        tl_check(ctx, tl_is_utf8(name) && tl_is_utf8(path), "%s is not valid UTF-8; rename it", name);
        if (is_taken(name, systems.items, s))
            name = tl_format(ctx, "%s (%d)", name, s + 1);
        systems.items[s] = (tl_system){.name = name, .path = path, .members = 1};
    }

    for (int b = 0; b < baselines && b < TL_BASELINES; b++)
        systems.items[request->count + b] = (tl_system){.name = baseline_names[b], .members = 1};
    return systems;
}

bool tl_systems_have_ensemble(const tl_systems *systems)
{
    for (int s = 0; s < systems->n_models; s++)
        if (systems->items[s].members > 1)
            return true;
    return false;
}
