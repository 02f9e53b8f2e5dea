#include "train/loss_shares.h"

#include "base/text.h"
#include "train/progress_line.h"

#include <stdlib.h>

enum { LINE_WIDTH = 100 };

typedef struct {
    const char *name;
    double loss;
} share;

static int by_falling_loss(const void *a, const void *b)
{
    const share *one = a, *other = b;
    if (one->loss != other->loss)
        return one->loss > other->loss ? -1 : 1;
    return strcmp(one->name, other->name);
}

static double error_of(const tl_loss_part *part, tl_error_terms terms, int members)
{
    if (part->kind->of_ensemble)
        return tl_error_terms_crps(terms, members, part->parameter);
    return terms.model + terms.variance * (members - 1) / members;
}

static double loss_of(const tl_model *model, const tl_loss_part *part, const tl_error_sums *sums, int lead,
                      int output)
{
    int members = model->members.total;
    double all = error_of(part, tl_error_sums_at(sums, lead, TL_AS_IN_LOSS, (size_t)output), members);
    double inside =
        error_of(part, tl_error_sums_at(sums, lead, TL_REGION_AS_IN_LOSS, (size_t)output), members);
    double outside = all - inside;
    if (model->loss.error_scales)
        inside *= tl_loss_regional_factor(tl_loss_kind_default(part->kind->of_ensemble),
                                          model->loss.error_scales[output]);

    bool sees_only_region =
        part->points == TL_REGION_POINTS || (part->kind->of_spectra && model->graph->n_regional > 0);
    return tl_loss_part_factor(part, output) *
           ((part->points == TL_OUTSIDE_POINTS ? 0 : inside) + (sees_only_region ? 0 : outside));
}

static bool is_exact(const tl_loss_config *loss)
{
    for (const tl_loss_part *part = loss->parts; part < loss->parts + loss->n_parts; part++)
        if (part->kind != tl_loss_kind_default(part->kind->of_ensemble) || part->targets ||
            part->points == TL_EQUAL_POINTS)
            return false;
    return true;
}

void tl_loss_shares_note(tl_ctx *ctx, const tl_scored_samples *scored, const tl_error_sums *sums)
{
    const tl_model *model = scored->domain->model;
    const tl_variables *variables = &model->config->variables;
    const tl_loss_config *loss = &model->config->loss;
    share *shares = TL_NEW(ctx, share, sums->n_outputs);
    double total = 0;
    for (int output = 0; output < variables->n_outputs; output++) {
        shares[output].name = variables->items[variables->n_forcings + output].name;
        for (int part = 0; part < loss->n_parts; part++)
            for (int lead = 1; lead <= scored->samples.steps; lead++)
                shares[output].loss += loss_of(model, &loss->parts[part], sums, lead, output);
        total += shares[output].loss;
    }
    if (!isfinite(total) || total <= 0)
        return;
    qsort(shares, sums->n_outputs, sizeof *shares, by_falling_loss);

    const char *line = tl_format(ctx, "loss shares %s%s%s", model->graph->domain ? model->graph->domain : "",
                                 model->graph->domain ? ": " : "", is_exact(loss) ? "" : "roughly ");
    for (size_t i = 0; i < sums->n_outputs; i++) {
        bool is_last = i + 1 == sums->n_outputs;
        line = tl_format(ctx, "%s%s %.1f%%%s", line, shares[i].name, 100 * shares[i].loss / total,
                         is_last ? "" : ",");
        if (is_last || strlen(line) > LINE_WIDTH) {
            tl_note(ctx, "%s%s", line, tl_progress_line_eraser(ctx));
            line = "           ";
        }
        line = tl_format(ctx, "%s ", line);
    }
}
