#include "job/loss.h"

#include "base/text.h"
#include "recipe/table.h"

/* NULL for auto. */
static const tl_loss_kind *named_in(const tl_recipe *recipe)
{
    return tl_kind_named(&tl_loss_kinds, recipe->loss.function);
}

static const tl_loss_kind *wanted_by(const tl_recipe *recipe, const tl_model_config *config)
{
    return named_in(recipe) ? named_in(recipe) : config->loss.kind;
}

tl_loss_config tl_job_loss_choose(const tl_recipe *recipe, const tl_model_config *config, bool of_ensemble)
{
    const tl_loss_kind *kind = wanted_by(recipe, config);
    if (kind->of_ensemble != of_ensemble)
        kind = tl_loss_kind_default(of_ensemble);
    return (tl_loss_config){kind, tl_setting_loss_parameter(recipe, kind)};
}

void tl_job_loss_check_given(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                             tl_loss_config chosen)
{
    if (json_object_get(settings, "loss.function") && named_in(recipe) && named_in(recipe) != chosen.kind)
        tl_fail_usage(ctx, "loss.function is %s, but with ensemble.members=%d the loss is %s; change either",
                      recipe->loss.function, recipe->ensemble.members, chosen.kind->kind.name);
}

void tl_job_loss_settle(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_model_config *config,
                        tl_loss_config chosen)
{
    tl_job_loss_check_given(ctx, recipe, settings, chosen);

    /* An ensemble learns the mean only if that is asked for. */
    if (config->noise.channels > 0 && recipe->ensemble.members == 1 && wanted_by(recipe, config)->of_ensemble)
        tl_fail_usage(ctx, "ensemble.members is 1, and the CRPS needs two; raise it, or set "
                           "loss.function=mse, which trains the spread away");

    if (named_in(recipe))
        recipe->loss.function = chosen.kind->kind.name;
}

void tl_job_loss_note(tl_ctx *ctx, tl_loss_config loss)
{
    const tl_loss_kind *kind = loss.kind;
    if (kind == tl_loss_kind_default(kind->of_ensemble))
        return;
    if (kind->parameter.key)
        tl_note(ctx, "loss        %s with %s %g", kind->kind.name, tl_last_part(kind->parameter.key),
                loss.parameter);
    else
        tl_note(ctx, "loss        %s", kind->kind.name);
}
