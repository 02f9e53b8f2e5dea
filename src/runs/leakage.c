#include "runs/leakage.h"

#include "base/text.h"
#include "track/mlflow.h"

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

tl_periods tl_leakage_sample_periods(tl_ctx *ctx, const tl_source *source, tl_samples samples)
{
    tl_periods periods = {TL_NEW(ctx, tl_period, samples.count), samples.count};
    for (size_t s = 0; s < samples.count; s++)
        periods.items[s] = (tl_period){samples.times[s] - (source->input_times - 1) * source->timestep,
                                       samples.times[s] + samples.steps * source->timestep};
    return periods;
}

static tl_leakage classify(const json_t *trained, const json_t *overlaps)
{
    if (json_array_size(overlaps) > 0)
        return TL_LEAKAGE;
    return tl_training_dates_unknown(trained) ? TL_LEAKAGE_UNKNOWN : TL_NO_LEAKAGE;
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
    const json_t *overlaps = tl_training_dates_overlaps(ctx, trained, scored);
    tl_leakage leakage = classify(trained, overlaps);

    if (leakage == TL_LEAKAGE)
        tl_note(ctx, "warning     %s was trained on these dates, so its scores are too good: %s", name,
                describe_overlap(ctx, json_array_get(overlaps, 0), ""));
    if (leakage == TL_LEAKAGE_UNKNOWN)
        tl_note(ctx, "lineage     %s descends from %s, whose dates of training are not all known", name,
                trainer_of(ctx, tl_training_dates_unknown(trained), ""));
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

static json_t *dates_of_base(tl_ctx *ctx, const tl_job *job, tl_span_reader *read_span)
{
    if (!job->base)
        return tl_json_own(ctx, json_array());
    if (job->purpose == TL_RESUME)
        return tl_ancestry_base_dates(ctx, job->base, read_span);
    return tl_ancestry_all_dates(ctx, job->base, read_span);
}

/* `domain` is the name of the one that validates, and NULL for a global model. */
static void add_overlaps(tl_ctx *ctx, const json_t *trained, tl_scored validated, const char *domain,
                         json_t *overlaps)
{
    json_t *found = tl_training_dates_overlaps(ctx, trained, validated);
    for (size_t i = 0; domain && i < json_array_size(found); i++)
        json_object_set_new(json_array_get(found, i), "validated_domain", json_string(domain));
    json_array_extend(overlaps, found);
}

tl_run_dates tl_leakage_of_run(tl_ctx *ctx, const tl_job *job, const char *run_id, tl_span_reader *read_span,
                               json_t *own, const tl_scored *validated)
{
    if (!tl_ok(ctx))
        return (tl_run_dates){0};
    const tl_recipe *recipe = job->recipe;
    tl_run_dates dates = {.of_base = dates_of_base(ctx, job, read_span), .of_run = own};
    json_t *trained = tl_json_own(ctx, json_copy(dates.of_base));
    if (recipe->train.steps > 0)
        json_array_extend(trained, own);

    dates.overlaps = tl_json_own(ctx, json_array());
    bool validates = false;
    for (size_t d = 0; d < recipe->n_domains; d++) {
        add_overlaps(ctx, trained, validated[d], recipe->domains[d].name, dates.overlaps);
        validates |= validated[d].periods.count > 0;
    }
    dates.leakage = validates ? classify(trained, dates.overlaps) : TL_NO_LEAKAGE;

    warn_of_overlaps(ctx, dates.overlaps, run_id);
    if (dates.leakage == TL_LEAKAGE_UNKNOWN)
        tl_note(ctx, "lineage     the base descends from %s, whose dates of training are not all known",
                trainer_of(ctx, tl_training_dates_unknown(trained), ""));
    return dates;
}
