#include "runs/ancestry.h"

#include "base/file.h"
#include "base/text.h"
#include "runs/find.h"

/* Files that name each other as their parent would otherwise be followed for ever. */
enum { MOST_GENERATIONS = 1000 };

typedef struct {
    const json_t *description;
    const char *path;
    bool trained; /* its run had taken a step */
} generation;

tl_period tl_ancestry_widen(const tl_sample_span *span, double before, double after)
{
    double first = span->first - before, last = span->last + after;
    bool plausible = fabs(first) < 1e12 && fabs(last) < 1e12;
    return plausible ? (tl_period){(int64_t)first, (int64_t)last} : (tl_period){.first = 1, .last = 0};
}

/* A sample has the time of its latest input. */
void tl_ancestry_forecast_span(const tl_sample_span *span, json_t *rows)
{
    const tl_recipe *recipe = span->recipe;
    const tl_domain_recipe *domain = &recipe->domains[span->domain];
    double timestep = tl_json_number(span->description, "model.timestep_seconds", 0);
    int input_times = tl_json_int(span->description, "model.input_times", 1);
    tl_period period =
        tl_ancestry_widen(span, (input_times - 1) * timestep, recipe->train.rollout * timestep);
    tl_trainer trainer = {.run_id = tl_json_string(span->description, "run_id", NULL),
                          .domain = domain->name};

    /* Without a period to train on, a run takes all dates but those that it validates on. */
    const tl_period *validated = domain->validate ? domain->validate : recipe->split.validate;
    if (!validated || domain->train || recipe->split.train) {
        tl_training_dates_add(rows, trainer, period);
        return;
    }
    if (validated->first > period.first)
        tl_training_dates_add(rows, trainer,
                              (tl_period){period.first, TL_MIN(period.last, validated->first - 1)});
    if (validated->last < period.last)
        tl_training_dates_add(rows, trainer,
                              (tl_period){TL_MAX(period.first, validated->last + 1), period.last});
}

/* The rows of a run whose checkpoint does not list them. */
static json_t *dates_from_samples(tl_ctx *ctx, const json_t *description, tl_span_reader *read_span)
{
    json_t *rows = tl_json_own(ctx, json_array());
    const json_t *samples = tl_json_at(description, "samples");
    if (!samples)
        return rows;

    const tl_recipe *recipe = tl_recipe_new(ctx, NULL, tl_json_at(description, "recipe"), ~0U);
    for (size_t d = 0; recipe && d < recipe->n_domains; d++) {
        tl_sample_span span = {.description = description,
                               .recipe = recipe,
                               .domain = d,
                               .first = tl_json_number(json_array_get(samples, d), "first", NAN),
                               .last = tl_json_number(json_array_get(samples, d), "last", NAN)};
        read_span(&span, rows);
    }
    return rows;
}

/* Replaces the generation with the file's, if that can be read and is of the run that `link` names. Any
 * checkpoint of a run has the same dates. */
static bool read_ancestor(tl_ctx *ctx, const char *path, const json_t *link, generation *g)
{
    tl_ctx quiet = {0};
    const json_t *description;
    path = tl_path_is_folder(path) ? tl_find_step(&quiet, path, NULL) : path;
    if (tl_equal(tl_last_part(path), "safetensors")) {
        description = tl_safetensors_read_description(&quiet, path);
    } else {
        const tl_checkpoint *checkpoint = tl_checkpoint_read(&quiet, path);
        description = checkpoint ? checkpoint->description : NULL;
    }

    const char *id = tl_json_string(link, "run_id", NULL);
    bool found = tl_ok(&quiet) && (!id || tl_json_has(tl_json_at(description, "run_id"), id));
    if (found)
        *g = (generation){.description = tl_json_own(ctx, json_deep_copy(description)),
                          .path = tl_format(ctx, "%s", path),
                          .trained = tl_json_int(link, "step", 1) > 0};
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
            tl_training_dates_add_unknown(rows, tl_json_string(link, "run_id", NULL));
    }
    return false;
}

static json_t *dates_of_lineage(tl_ctx *ctx, generation g, tl_span_reader *read_span)
{
    json_t *rows = tl_json_own(ctx, json_array());
    for (int count = 0; tl_ok(ctx) && count < MOST_GENERATIONS; count++) {
        const json_t *own = tl_json_at(g.description, TL_RUN_DATES);
        if (g.trained)
            tl_training_dates_merge(rows, own ? own : dates_from_samples(ctx, g.description, read_span));
        tl_training_dates_merge(rows, tl_json_at(g.description, TL_BASE_DATES));
        if (!step_back(ctx, &g, rows))
            return rows;
    }
    tl_training_dates_add_unknown(rows, NULL);
    return rows;
}

json_t *tl_ancestry_all_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_span_reader *read_span)
{
    generation own = {.description = checkpoint->description,
                      .path = checkpoint->path,
                      .trained = tl_json_int(checkpoint->description, "step", 0) > 0};
    return dates_of_lineage(ctx, own, read_span);
}

json_t *tl_ancestry_base_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_span_reader *read_span)
{
    generation own = {.description = checkpoint->description, .path = checkpoint->path, .trained = false};
    return dates_of_lineage(ctx, own, read_span);
}

json_t *tl_ancestry_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    return tl_ancestry_all_dates(ctx, checkpoint, tl_ancestry_forecast_span);
}
