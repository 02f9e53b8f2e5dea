#include "train/leakage.h"

#include "base/text.h"
#include "runs/ancestry.h"

enum { MOST_WARNINGS = 4 };

json_t *tl_leakage_json(tl_leakage leakage)
{
    return leakage == TL_LEAKAGE_UNKNOWN ? json_null() : json_boolean(leakage == TL_LEAKAGE);
}

const char *tl_leakage_html(tl_leakage leakage)
{
    static const char *const sentences[] = {
        [TL_NO_LEAKAGE] = "",
        [TL_LEAKAGE] =
            " <span class=\"warning\">It was trained on these dates, so its scores are too good.</span>",
        [TL_LEAKAGE_UNKNOWN] = " Not all dates that it was trained on are known."};
    return sentences[leakage];
}

tl_periods tl_sample_periods(tl_ctx *ctx, const tl_source *source, tl_samples samples)
{
    tl_periods periods = {TL_NEW(ctx, tl_period, samples.count), samples.count};
    for (size_t s = 0; s < samples.count; s++)
        periods.items[s] = (tl_period){samples.times[s] - (source->input_times - 1) * source->timestep,
                                       samples.times[s] + samples.steps * source->timestep};
    return periods;
}

static tl_leakage judge(const json_t *trained, const json_t *overlaps)
{
    if (json_array_size(overlaps) > 0)
        return TL_LEAKAGE;
    return tl_dates_unknown(trained) ? TL_LEAKAGE_UNKNOWN : TL_NO_LEAKAGE;
}

/* Such as "run 3f9a on domain alps", after the part of the model if the row names one. `own_id` is that of a
 * run in progress, or empty. */
static const char *trainer_of(tl_ctx *ctx, const json_t *row, const char *own_id)
{
    const char *id = tl_json_string(row, "run_id", ""), *part = tl_json_string(row, "part", NULL),
               *domain = tl_json_string(row, "domain", NULL);
    const char *text = "an ancestor";
    if (tl_is_run_id(id))
        text = tl_equal(id, own_id) ? "this run" : tl_format(ctx, "run %s", id);
    if (part)
        text = tl_format(ctx, "the %s of %s", part, text);
    return domain ? tl_format(ctx, "%s on domain %s", text, domain) : text;
}

static const char *describe_overlap(tl_ctx *ctx, const json_t *row, const char *own_id)
{
    return tl_format(ctx, "from %s to %s by %s", tl_json_string(row, "first", ""),
                     tl_json_string(row, "last", ""), trainer_of(ctx, row, own_id));
}

tl_leakage tl_leakage_of_dates(tl_ctx *ctx, const json_t *trained, const char *name, tl_scored scored)
{
    tl_scope scope = tl_scope_open(ctx);
    const json_t *overlaps = tl_dates_overlaps(ctx, trained, scored);
    tl_leakage leakage = judge(trained, overlaps);

    if (leakage == TL_LEAKAGE)
        tl_note(ctx, "warning     %s was trained on these dates, so its scores are too good: %s", name,
                describe_overlap(ctx, json_array_get(overlaps, 0), ""));
    if (leakage == TL_LEAKAGE_UNKNOWN)
        tl_note(ctx, "lineage     %s descends from %s, whose dates of training are not all known", name,
                trainer_of(ctx, tl_dates_unknown(trained), ""));
    tl_scope_close(ctx, scope);
    return leakage;
}

tl_leakage tl_leakage_of_checkpoint(tl_ctx *ctx, const tl_checkpoint *checkpoint, const char *name,
                                    tl_scored scored)
{
    return tl_leakage_of_dates(ctx, tl_ancestry_dates(ctx, checkpoint), name, scored);
}

static void warn_of_overlaps(tl_ctx *ctx, const json_t *overlaps, const char *own_id)
{
    size_t count = json_array_size(overlaps);
    for (size_t i = 0; i < TL_MIN(count, MOST_WARNINGS); i++) {
        const json_t *row = json_array_get(overlaps, i);
        tl_note(ctx,
                "warning     the validation of %s overlaps the training %s, so its scores will be too good",
                tl_json_string(row, "validated_domain", "the globe"), describe_overlap(ctx, row, own_id));
    }
    if (count > MOST_WARNINGS)
        tl_note(ctx, "            and %zu more, which --json lists under validation_overlaps",
                count - MOST_WARNINGS);
}

static json_t *dates_of_base(tl_ctx *ctx, const tl_training *t)
{
    const tl_job *job = t->job;
    if (!job->base)
        return tl_json_own(ctx, json_array());
    if (job->purpose == TL_RESUME)
        return tl_ancestry_base_dates(ctx, job->base, t->task->read_span);
    return tl_ancestry_all_dates(ctx, job->base, t->task->read_span);
}

void tl_leakage_of_run(tl_ctx *ctx, tl_training *t, json_t *own, const tl_scored *validated)
{
    if (!tl_ok(ctx))
        return;
    const tl_recipe *recipe = t->job->recipe;
    json_t *inherited = dates_of_base(ctx, t);
    json_t *trained = tl_json_own(ctx, json_copy(inherited));
    if (recipe->train.steps > 0)
        json_array_extend(trained, own);

    json_t *overlaps = tl_json_own(ctx, json_array());
    bool validates = false;
    for (size_t d = 0; d < recipe->n_domains; d++) {
        json_t *found = tl_dates_overlaps(ctx, trained, validated[d]);
        for (size_t i = 0; recipe->domains[d].name && i < json_array_size(found); i++)
            json_object_set_new(json_array_get(found, i), "validated_domain",
                                json_string(recipe->domains[d].name));
        json_array_extend(overlaps, found);
        validates |= validated[d].periods.count > 0;
    }

    tl_leakage leakage = validates ? judge(trained, overlaps) : TL_NO_LEAKAGE;
    warn_of_overlaps(ctx, overlaps, t->run->id);
    if (leakage == TL_LEAKAGE_UNKNOWN)
        tl_note(ctx, "lineage     the base descends from %s, whose dates of training are not all known",
                trainer_of(ctx, tl_dates_unknown(trained), ""));
    json_object_update_new(t->description,
                           json_pack("{sO sO so sO}", TL_BASE_DATES, inherited, TL_RUN_DATES, own,
                                     "trained_on_validation_dates", tl_leakage_json(leakage),
                                     "validation_overlaps", overlaps));
}

/* Each date of the period, which may be NULL, that all datasets of the source have. */
static tl_periods dates_with_data(tl_ctx *ctx, const tl_source *source, const tl_period *period)
{
    const tl_dataset *global = source->grid->parts[TL_GLOBE].dataset;
    tl_periods dates = {TL_NEW(ctx, tl_period, global->n_dates), 0};
    for (const int64_t *date = global->dates; period && date < global->dates + global->n_dates; date++)
        if (*date >= period->first && *date <= period->last && tl_source_has(source, TL_PARTS, *date))
            dates.items[dates.count++] = (tl_period){*date, *date};
    return dates;
}

void tl_leakage_of_forecasts(tl_ctx *ctx, tl_training *t, const tl_samples *samples)
{
    tl_scope scope = tl_scope_open(ctx);
    json_t *own = tl_json_own(ctx, json_array());
    tl_scored validated[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; tl_ok(ctx) && d < t->job->n_domains; d++) {
        const tl_domain *domain = &t->job->domains[d];
        const char *key;
        const tl_period *validate = tl_period_of(ctx, t->job, domain, true, &key);
        tl_dates_add_all(ctx, own, (tl_trainer){.run_id = t->run->id, .domain = domain->recipe->name},
                         tl_sample_periods(ctx, &domain->source, samples[d]), validate);
        validated[d].periods = dates_with_data(ctx, &domain->source, validate);
    }
    tl_leakage_of_run(ctx, t, own, validated);
    tl_scope_close(ctx, scope);
}
