/* Declared in verify.h. */
#include "nowcast/verify.h"

#include "nowcast/options.h"
#include "verify/scores.h"

/* [block, sums] of one lead or, if that is 0, of all. */
static const double *by_block(tl_ctx *ctx, const tl_contest *contest, int system, int lead)
{
    size_t size = tl_skill_sums(&contest->thresholds);
    double *sums = TL_NEW(ctx, double, (size_t)contest->blocks * size);
    for (int b = 0; b < contest->blocks; b++)
        for (int l = TL_MAX(lead, 1); l <= (lead ? lead : contest->leads); l++)
            for (size_t i = 0; i < size; i++)
                sums[(size_t)b * size + i] += tl_contest_sums(contest, b, system, l)[i];
    return sums;
}

static const double *total(tl_ctx *ctx, const tl_contest *contest, int system, int lead)
{
    size_t size = tl_skill_sums(&contest->thresholds);
    const double *blocks = by_block(ctx, contest, system, lead);
    double *sums = TL_NEW(ctx, double, size);
    for (size_t i = 0; i < (size_t)contest->blocks * size; i++)
        sums[i % size] += blocks[i];
    return sums;
}

/* How many thresholds the radar reaches at every lead. Means over those are defined in every row. */
static int count_reached(tl_ctx *ctx, const tl_contest *contest)
{
    tl_scope scope = tl_scope_open(ctx);
    int count = contest->thresholds.count;
    for (int lead = 1; lead <= contest->leads; lead++) {
        const double *sums = total(ctx, contest, contest->count, lead);
        while (count > 0 && !(tl_skill_frequency(sums, count - 1) > 0))
            count--;
    }
    tl_scope_close(ctx, scope);
    return count;
}

static int reached_of(const json_t *all)
{
    return (int)json_array_size(json_object_get(all, "averaged_thresholds"));
}

static void add_rows(tl_ctx *ctx, const tl_contest *contest, json_t *all, int system, int lead)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_named *thresholds = &contest->thresholds;
    const double *sums = total(ctx, contest, system, lead);
    double minutes = lead ? (double)(lead * contest->nowcasters[0]->timestep) / 60 : NAN;
    for (int t = -1; t < thresholds->count; t++) {
        json_t *row = json_pack("{ss so}", "model", contest->systems[system].name, "lead_minutes",
                                tl_json_real(minutes));
        if (t >= 0)
            json_object_update_new(row, json_pack("{sf so}", "threshold", thresholds->numbers[t], "frequency",
                                                  tl_json_real(tl_skill_frequency(sums, t))));
        for (const tl_skill *skill = tl_skills; skill < tl_skills + TL_SKILLS; skill++)
            if (t < 0 || skill->of_events)
                json_object_set_new(
                    row, skill->key,
                    tl_json_real(tl_skill_of(skill, sums, TL_MAX(t, 0), t < 0 ? reached_of(all) : 1)));
        json_array_append_new(json_object_get(all, t < 0 ? "scores" : "events"), row);
    }
    tl_scope_close(ctx, scope);
}

/* [skill, resample], over all leads; and after the resamples, the score itself. */
static const double *resampled(tl_ctx *ctx, const tl_contest *contest, const tl_bootstrap *bootstrap,
                               int system, int reached)
{
    size_t size = tl_skill_sums(&contest->thresholds);
    const double *blocks = by_block(ctx, contest, system, 0), *all = total(ctx, contest, system, 0);
    double *scores = TL_NEW(ctx, double, (size_t)TL_SKILLS * (TL_RESAMPLES + 1)),
           *sums = TL_NEW(ctx, double, size);
    for (int r = 0; r <= TL_RESAMPLES; r++) {
        if (r < TL_RESAMPLES)
            tl_resample(bootstrap, r, blocks, size, size, sums);
        for (int k = 0; k < TL_SKILLS; k++)
            scores[k * (TL_RESAMPLES + 1) + r] =
                tl_skill_of(&tl_skills[k], r < TL_RESAMPLES ? sums : all, 0, reached);
    }
    return scores;
}

/* Of each checkpoint against the first one and against persistence. */
static void add_differences(tl_ctx *ctx, const tl_contest *contest, json_t *all)
{
    json_t *list = json_object_get(all, "differences");
    const tl_bootstrap *bootstrap = tl_bootstrap_new(ctx, contest->blocks);
    const double *scores[TL_MOST_CHECKPOINTS + 1] = {0};
    for (int s = 0; s <= contest->count; s++)
        scores[s] = resampled(ctx, contest, bootstrap, s, reached_of(all));
    for (int s = 0; s < contest->count; s++) {
        for (int against = s ? 0 : contest->count; against <= contest->count; against += contest->count) {
            const double *one = scores[s], *other = scores[against];
            for (int k = 0; k < TL_SKILLS; k++, one += TL_RESAMPLES + 1, other += TL_RESAMPLES + 1) {
                double gap = one[TL_RESAMPLES] - other[TL_RESAMPLES],
                       half = tl_half_interval(bootstrap, one, other);
                if (isfinite(gap))
                    json_array_append_new(
                        list,
                        json_pack("{ss ss ss sf so so}", "model", contest->systems[s].name, "against",
                                  contest->systems[against].name, "metric", tl_skills[k].key, "difference",
                                  gap, "low", tl_json_real(gap - half), "high", tl_json_real(gap + half)));
            }
        }
    }
}

static json_t *cases_of(const tl_contest *contest)
{
    json_t *cases = json_array();
    for (size_t s = 0; s < contest->n_starts; s++) {
        tl_origin origin = contest->origins[s * (size_t)contest->count];
        json_array_append_new(cases, json_pack("{ss ss*}", "date", tl_date_label(origin.time).text, "event",
                                               tl_origin_event(origin)));
    }
    return cases;
}

json_t *tl_contest_json(tl_ctx *ctx, const tl_contest *contest)
{
    const tl_nowcaster *first = contest->nowcasters[0];
    const tl_echo_terms *echo = &tl_echoes[first->coverage.radar->echo];
    const tl_origin *last = contest->origins + (contest->n_starts - 1) * (size_t)contest->count;
    json_t *all = tl_json_own(
        ctx, json_pack("{ss ss ss sI ss ss si si ss si sI so s[] s[] s[] s[] so}", "domain",
                       first->coverage.name, "variable", echo->name, "units", echo->units, "starts",
                       (json_int_t)contest->n_starts, "first", tl_date_label(contest->origins->time).text,
                       "last", tl_date_label(last->time).text, "steps", contest->leads, "blocks",
                       contest->blocks, "sampler", tl_sampler_name(&contest->sampling), "sampler_steps",
                       contest->sampling.steps, "seed", (json_int_t)contest->sampling.seed, "pixel_km",
                       tl_json_real(first->coverage.radar->pixel_km * first->coverage.pooling), "models",
                       "scores", "events", "differences", "cases", cases_of(contest)));
    if (!tl_require(ctx, json_array_size(json_object_get(all, "cases")) == contest->n_starts,
                    "the name of the domain or of an event is not valid UTF-8"))
        return NULL;
    for (const tl_system *s = contest->systems; s < contest->systems + contest->count; s++)
        json_array_append_new(json_object_get(all, "models"),
                              json_pack("{ss ss si so}", "name", s->name, "checkpoint", s->path, "members",
                                        s->members, "trained_on_these_dates", tl_leakage_json(s->leakage)));
    json_t *averaged = json_array();
    for (int t = 0, reached = count_reached(ctx, contest); t < reached; t++)
        json_array_append_new(averaged, json_real(contest->thresholds.numbers[t]));
    json_object_set_new(all, "averaged_thresholds", averaged);
    for (int lead = 0; lead <= contest->leads; lead++)
        for (int s = 0; s <= contest->count; s++)
            add_rows(ctx, contest, all, s, lead);
    add_differences(ctx, contest, all);
    const json_t *rows = json_object_get(all, "scores");
    json_object_set(all, "crps", json_object_get(json_array_get(rows, 0), "crps"));
    json_object_set(all, "persistence_crps",
                    json_object_get(json_array_get(rows, (size_t)contest->count), "crps"));
    return tl_require(ctx, tl_json_at(all, "crps"), "every pixel of every start is masked; give other dates")
               ? all
               : NULL;
}

static void put_row(FILE *out, const json_t *row, const char *metric, const json_t *value)
{
    static const char *const keys[] = {"model", "against", "lead_minutes", "threshold", NULL};
    if (value)
        tl_csv_row(out, keys, row, metric, value);
}

void tl_contest_csv(FILE *out, const json_t *scores)
{
    fputs("model,against,lead_minutes,threshold,metric,value,low,high\n", out);
    size_t i;
    const json_t *row;
    for (int events = 0; events < 2; events++) {
        json_array_foreach (json_object_get(scores, events ? "events" : "scores"), i, row) {
            put_row(out, row, "frequency", json_object_get(row, "frequency"));
            for (const tl_skill *skill = tl_skills; skill < tl_skills + TL_SKILLS; skill++)
                put_row(out, row, skill->key, json_object_get(row, skill->key));
        }
    }
    json_array_foreach (json_object_get(scores, "differences"), i, row)
        put_row(out, row, tl_json_string(row, "metric", ""), json_object_get(row, "difference"));
}

static void put_line(FILE *out, const json_t *row, bool of_mean)
{
    static const char *const keys[] = {"crps", "mse", "mae", "csi_1", "csi_4", "csi_16", "fss_9"};
    for (size_t k = 0; k < TL_COUNT(keys); k++) {
        char key[32];
        snprintf(key, sizeof key, "%s%s", keys[k], of_mean ? "_of_mean" : "");
        double value = tl_json_number(row, key, NAN);
        fprintf(out, isnan(value) ? "         -" : k < 3 ? " %9.4g" : " %9.3f", value);
    }
    fputc('\n', out);
}

void tl_say_averaged(FILE *out, const json_t *scores)
{
    fputs(reached_of(scores) > 0 ? "CSI and FSS are means over the thresholds"
                                 : "CSI and FSS need a threshold that the radar reaches at every lead",
          out);
    size_t i;
    const json_t *threshold;
    json_array_foreach (json_object_get(scores, "averaged_thresholds"), i, threshold)
        fprintf(out, "%s %g", i > 0 ? "," : "", json_number_value(threshold));
}

void tl_contest_table(FILE *out, const json_t *scores)
{
    const json_t *rows = json_object_get(scores, "scores"), *models = json_object_get(scores, "models");
    size_t systems = json_array_size(models) + 1, leads = (size_t)tl_json_int(scores, "steps", 1);
    tl_table_name(out, scores, "domain", 0);
    fprintf(out, "over %d starts, from %s to %s; ", tl_json_int(scores, "starts", 0),
            tl_json_string(scores, "first", ""), tl_json_string(scores, "last", ""));
    tl_say_averaged(out, scores);
    fprintf(out, "\n  %9s  %-16s %9s %9s %9s %9s %9s %9s %9s\n", "lead", "model", "CRPS", "MSE", "MAE", "CSI",
            "CSI 4", "CSI 16", "FSS 9");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (i / systems > 1 && i / systems < leads)
            continue;
        fprintf(out,
                i % systems ? "             "
                : i         ? "  %+5.4g min  "
                            : "        all  ",
                tl_json_number(row, "lead_minutes", 0));
        tl_table_name(out, row, "model", 16);
        put_line(out, row, false);
        if (tl_json_int(json_array_get(models, i % systems), "members", 1) > 1) {
            fprintf(out, "%13s%-16s", "", "  its mean");
            put_line(out, row, true);
        }
    }
}
