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

static tl_system model_of_files(const tl_verify_request *request, int number)
{
    const tl_requested_files *files = &request->forecasts[number];
    return (tl_system){
        .name = files->name, .path = files->paths[0], .of_files = true, .number = number, .members = 1};
}

/* The index of the word that is this name, or the count if none is. */
static size_t find_name(tl_words names, const char *name)
{
    size_t n = 0;
    while (n < names.count && !tl_equal(names.items[n], name))
        n++;
    return n;
}

/* --names has a name for each checkpoint. It may also have those of all files, to give them their places. */
static void list_models(tl_ctx *ctx, const tl_verify_request *request, tl_system *models)
{
    tl_words names = tl_split(ctx, request->names, ",");
    bool places_files = names.count == (size_t)request->count + (size_t)request->n_forecasts;
    for (int f = 0; f < request->n_forecasts; f++)
        places_files &= find_name(names, request->forecasts[f].name) < names.count;
    if (request->names && !places_files && names.count != (size_t)request->count) {
        tl_fail_usage(ctx, "--names has %zu names for %d checkpoints; give one for each%s", names.count,
                      request->count,
                      request->n_forecasts > 0 ? ", and those of all --forecasts or of none" : "");
        return;
    }

    for (int f = 0; f < request->n_forecasts; f++)
        models[places_files ? find_name(names, request->forecasts[f].name) : (size_t)f] =
            model_of_files(request, f);
    for (int c = 0, place = 0; tl_ok(ctx) && c < request->count; c++, place++) {
        while (models[place].of_files)
            place++;
        const char *path = request->paths[c];
        const char *name = request->names ? names.items[places_files ? place : c] : default_name(ctx, path);
        models[place] = (tl_system){.name = name, .path = path, .number = c, .members = 1};
    }
}

tl_systems tl_systems_new(tl_ctx *ctx, const tl_verify_request *request, int baselines)
{
    static const char *const baseline_names[TL_BASELINES] = {[TL_PERSISTENCE] = "persistence",
                                                             [TL_CLIMATOLOGY] = "climatology"};
    int n_models = request->count + request->n_forecasts;
    tl_systems systems = {.count = n_models + baselines, .n_models = n_models};
    systems.items = TL_NEW(ctx, tl_system, (size_t)systems.count);
    list_models(ctx, request, systems.items);
    for (int s = 0; tl_ok(ctx) && s < n_models; s++) {
        tl_system *model = &systems.items[s];
        tl_check(ctx, tl_is_utf8(model->name) && tl_is_utf8(model->path), "%s is not valid UTF-8; rename it",
                 model->name);
        if (is_taken(model->name, systems.items, s))
            model->name = tl_format(ctx, "%s (%d)", model->name, s + 1);
    }

    for (int b = 0; b < baselines && b < TL_BASELINES; b++)
        systems.items[n_models + b] = (tl_system){.name = baseline_names[b], .members = 1};
    return systems;
}

bool tl_systems_have_ensemble(const tl_systems *systems)
{
    for (int s = 0; s < systems->n_models; s++)
        if (systems->items[s].members > 1)
            return true;
    return false;
}
