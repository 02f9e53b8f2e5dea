#include "runs/ancestry.h"

#include "base/file.h"
#include "base/text.h"
#include "nowcast/radar/radar.h"
#include "recipe/recipe.h"
#include "runs/find.h"

/* Files that name each other as their parent would otherwise be followed for ever. */
enum { MOST_GENERATIONS = 1000 };

typedef struct {
    const json_t *description;
    const char *path;
    bool trained; /* its run had taken a step */
} generation;

/* From the first to the last date of a domain's samples. A forecast's sample has the time of its latest
 * input, and a nowcaster's that of its first frame. */
static tl_period sampled_period(const json_t *description, const tl_recipe *recipe, const json_t *samples)
{
    double before = 0, after = 0;
    if (!recipe->nowcasts) {
        double timestep = tl_json_number(description, "model.timestep_seconds", 0);
        before = (tl_json_int(description, "model.input_times", 1) - 1) * timestep;
        after = recipe->train.rollout * timestep;
    } else if (!tl_equal(recipe->nowcast.part, "vae")) {
        after = (recipe->nowcast.context + recipe->nowcast.frames - 1) * (double)recipe->nowcast.timestep;
    }

    double first = tl_json_number(samples, "first", NAN) - before;
    double last = tl_json_number(samples, "last", NAN) + after;
    bool sound = fabs(first) < 1e12 && fabs(last) < 1e12;
    return sound ? (tl_period){(int64_t)first, (int64_t)last} : (tl_period){1, 0};
}

/* The rows of a run whose checkpoint has only the times of its first and last samples, and its recipe. */
static json_t *dates_from_samples(tl_ctx *ctx, const json_t *description)
{
    json_t *rows = tl_json_own(ctx, json_array());
    const json_t *samples = tl_json_at(description, "samples");
    const tl_recipe *recipe =
        samples ? tl_recipe_new(ctx, NULL, tl_json_at(description, "recipe"), ~0U) : NULL;
    bool simulated = tl_json_has(tl_json_at(description, TL_NOWCASTER ".parts.vae.quantity"),
                                 tl_echoes[TL_BRIGHTNESS].name);

    for (size_t d = 0; recipe && d < recipe->n_domains; d++) {
        const tl_domain_recipe *domain = &recipe->domains[d];
        const tl_period *validated = domain->validate ? domain->validate : recipe->split.validate;
        tl_period period = sampled_period(description, recipe, json_array_get(samples, d));
        tl_trainer trainer = {.run_id = tl_json_string(description, "run_id", NULL), .domain = domain->name};
        if (recipe->nowcasts) {
            trainer.part = recipe->nowcast.part;
            trainer.simulation = simulated ? domain->dataset : NULL;
            trainer.held_out = validated;
        }

        bool has_hole = !recipe->nowcasts && validated && !domain->train && !recipe->split.train;
        if (has_hole && validated->first > period.first)
            tl_dates_add(rows, trainer, (tl_period){period.first, TL_MIN(period.last, validated->first - 1)});
        if (has_hole && validated->last < period.last)
            tl_dates_add(rows, trainer, (tl_period){TL_MAX(period.first, validated->last + 1), period.last});
        if (!has_hole)
            tl_dates_add(rows, trainer, period);
    }
    return rows;
}

/* Replaces the generation with the file's, if that can be read and is of the run that `link` names. Any
 * checkpoint of a run has the same dates. */
static bool read_ancestor(tl_ctx *ctx, const char *path, const json_t *link, generation *g)
{
    tl_ctx quiet = {0};
    const json_t *description;
    path = tl_is_folder(path) ? tl_find_step(&quiet, path, NULL) : path;
    if (tl_equal(tl_last_part(path), "safetensors")) {
        description = tl_safetensors_glance(&quiet, path);
    } else {
        const tl_checkpoint *checkpoint = tl_checkpoint_read(&quiet, path);
        description = checkpoint ? checkpoint->description : NULL;
    }

    const char *id = tl_json_string(link, "run_id", NULL);
    bool found = tl_ok(&quiet) && (!id || tl_json_has(tl_json_at(description, "run_id"), id));
    if (found)
        *g = (generation){tl_json_own(ctx, json_deep_copy(description)), tl_format(ctx, "%s", path),
                          tl_json_int(link, "step", 1) > 0};
    tl_ctx_close(&quiet);
    return found;
}

/* The ancestor's file may have been removed from its folder, and its folder moved with that of its child. */
static bool find_ancestor(tl_ctx *ctx, const json_t *link, generation *g)
{
    const char *path = tl_json_string(link, "path", ""), *id = tl_json_string(link, "run_id", "");
    if (read_ancestor(ctx, path, link, g))
        return true;
    return tl_is_run_id(id) &&
           (read_ancestor(ctx, tl_path_parent(ctx, path), link, g) ||
            read_ancestor(ctx, tl_format(ctx, "%s/../%s", tl_path_parent(ctx, g->path), id), link, g));
}

/* Moves to the nearest ancestor that can be found and whose dates the generation does not list. False if
 * there is none. Each that it passes over adds a row without dates. */
static bool step_back(tl_ctx *ctx, generation *g, json_t *rows)
{
    bool lists_dates = tl_json_at(g->description, TL_BASE_DATES) != NULL;
    const json_t *link = tl_json_at(g->description, lists_dates ? TL_STARTED_FROM : "parent");
    for (; link; link = tl_json_at(link, "parent")) {
        if (find_ancestor(ctx, link, g))
            return true;
        bool only_passed_on = tl_json_int(link, "step", 1) == 0 && tl_json_at(link, "parent");
        if (!only_passed_on)
            tl_dates_add_unknown(rows, tl_json_string(link, "run_id", NULL));
    }
    return false;
}

static json_t *dates_of_lineage(tl_ctx *ctx, generation g)
{
    json_t *rows = tl_json_own(ctx, json_array());
    for (int count = 0; tl_ok(ctx) && count < MOST_GENERATIONS; count++) {
        const json_t *own = tl_json_at(g.description, TL_RUN_DATES);
        if (g.trained)
            tl_dates_merge(rows, own ? own : dates_from_samples(ctx, g.description));
        tl_dates_merge(rows, tl_json_at(g.description, TL_BASE_DATES));
        if (!step_back(ctx, &g, rows))
            return rows;
    }
    tl_dates_add_unknown(rows, NULL);
    return rows;
}

json_t *tl_ancestry_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    bool trained = tl_json_int(checkpoint->description, "step", 0) > 0;
    return dates_of_lineage(ctx, (generation){checkpoint->description, checkpoint->path, trained});
}

json_t *tl_ancestry_base_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    return dates_of_lineage(ctx, (generation){checkpoint->description, checkpoint->path, false});
}
