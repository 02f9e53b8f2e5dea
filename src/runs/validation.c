#include "runs/validation.h"

#include "base/text.h"

#include <math.h>

static json_t *score_json(const tl_validation_score *score)
{
    json_t *json = json_pack("{ss ss ss sf so so}", "domain", score->domain, "area", score->area, "variable",
                             score->variable, "lead_hours", score->lead_hours, "rmse",
                             tl_json_real(score->rmse), "persistence", tl_json_real(score->persistence));
    if (score->of_ensemble) {
        json_object_set_new(json, "crps", tl_json_real(score->crps));
        json_object_set_new(json, "spread", tl_json_real(score->spread));
    }
    if (!isnan(score->base_rmse))
        json_object_set_new(json, "base_rmse", tl_json_real(score->base_rmse));
    if (!isnan(score->base_crps))
        json_object_set_new(json, "base_crps", tl_json_real(score->base_crps));
    return json;
}

json_t *tl_validation_json(const tl_validation *validation)
{
    if (validation->step < 0)
        return NULL;

    json_t *scores = validation->scores ? json_array() : NULL;
    for (size_t i = 0; scores && i < validation->n_scores; i++)
        json_array_append_new(scores, score_json(&validation->scores[i]));
    return json_pack("{sI so sI so*}", "step", (json_int_t)validation->step, "loss",
                     tl_json_real(validation->loss), "forecasts", (json_int_t)validation->forecasts, "scores",
                     scores);
}

static tl_validation_score load_score(const json_t *stored)
{
    return (tl_validation_score){.domain = tl_json_string(stored, "domain", ""),
                                 .area = tl_json_string(stored, "area", ""),
                                 .variable = tl_json_string(stored, "variable", ""),
                                 .lead_hours = tl_json_number(stored, "lead_hours", 0),
                                 .rmse = tl_json_number(stored, "rmse", NAN),
                                 .persistence = tl_json_number(stored, "persistence", NAN),
                                 .of_ensemble = json_object_get(stored, "crps") != NULL,
                                 .crps = tl_json_number(stored, "crps", NAN),
                                 .spread = tl_json_number(stored, "spread", NAN),
                                 .base_rmse = tl_json_number(stored, "base_rmse", NAN),
                                 .base_crps = tl_json_number(stored, "base_crps", NAN)};
}

tl_validation tl_validation_load(tl_ctx *ctx, const json_t *stored)
{
    const json_t *scores = tl_json_at(stored, "scores");
    tl_validation validation = {.step = tl_json_int(stored, "step", -1),
                                .loss = tl_json_number(stored, "loss", NAN),
                                .forecasts = tl_json_int(stored, "forecasts", 0)};
    if (!scores)
        return validation;

    validation.n_scores = json_array_size(scores);
    validation.scores = TL_NEW(ctx, tl_validation_score, validation.n_scores);
    for (size_t i = 0; i < validation.n_scores; i++)
        validation.scores[i] = load_score(json_array_get(scores, i));
    return validation;
}

tl_validation tl_validation_copy(tl_ctx *ctx, const tl_validation *validation)
{
    tl_validation copy = *validation;
    if (!validation->scores)
        return copy;

    copy.scores = TL_NEW(ctx, tl_validation_score, copy.n_scores);
    for (size_t i = 0; i < copy.n_scores; i++) {
        tl_validation_score *score = &copy.scores[i];
        *score = validation->scores[i];
        score->domain = tl_format(ctx, "%s", score->domain);
        score->area = tl_format(ctx, "%s", score->area);
        score->variable = tl_format(ctx, "%s", score->variable);
    }
    return copy;
}

static bool share_area(const tl_validation_score *one, const tl_validation_score *other)
{
    return tl_equal(one->domain, other->domain) && tl_equal(one->area, other->area);
}

double tl_validation_ratio(const tl_validation *validation, const tl_validation_score *like)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < validation->n_scores; i++) {
        const tl_validation_score *score = &validation->scores[i];
        double logarithm = log(score->rmse / score->base_rmse);
        if (isfinite(logarithm) && score->lead_hours == like->lead_hours && share_area(score, like)) {
            sum += logarithm;
            count++;
        }
    }
    return count > 0 ? exp(sum / count) : NAN;
}

const char *tl_validation_against_base(tl_ctx *ctx, const tl_validation *validation)
{
    const tl_validation_score *last = NULL;
    for (size_t i = 0; i < validation->n_scores; i++)
        if (share_area(&validation->scores[i], validation->scores))
            last = &validation->scores[i];
    double ratio = last ? tl_validation_ratio(validation, last) : NAN;
    if (!last || isnan(ratio))
        return "";
    return tl_format(ctx, "; RMSE %.2f of the base's (%s, %+g h)", ratio, last->area, last->lead_hours);
}

static void print_score(FILE *out, const tl_validation_score *score)
{
    char area[100];
    snprintf(area, sizeof area, "%s%s", tl_equal(score->area, score->domain) ? "" : "outside ",
             score->domain);
    fprintf(out, "  %-22s %-12s %+5g h %12.4g %12.4g", area, score->variable, score->lead_hours, score->rmse,
            score->persistence);
    if (score->of_ensemble)
        fprintf(out, " %12.4g %12.4g", score->spread, score->crps);
    fputc('\n', out);
}

void tl_validation_print(FILE *out, const tl_validation *validation)
{
    if (validation->n_scores == 0)
        return;
    const tl_validation_score *scores = validation->scores;
    fprintf(out, "RMSE over %lld forecasts\n  %-22s %-12s %7s %12s %12s%s\n",
            (long long)validation->forecasts, "area", "variable", "lead", "model", "persistence",
            scores[0].of_ensemble ? "       spread    fair CRPS" : "");

    double first = scores[0].lead_hours, last = scores[validation->n_scores - 1].lead_hours;
    for (size_t i = 0; i < validation->n_scores; i++)
        if (scores[i].lead_hours == first || scores[i].lead_hours == last)
            print_score(out, &scores[i]);
}
