#include "checkpoint/anemoi/loss_parts.h"

#include "base/text.h"

enum { MAX_SCALERS = 4096, MAX_DEPTH = 4 };

// clang-format off
/* Of a MultiscaleLossWrapper with one scale that is not smoothed. */
static const tl_rule multiscale_rules[] = {
    {"per_scale_loss weights loss_matrices loss_matrices_path", TL_ANY},
    {"keep_batch_sharded autocast sparse_projector_num_chunks ignore_nans check_variables_compatibility", TL_ANY},
    {0},
};
/* From anemoi-training 0.14 on, the other keys of a CombinedLoss have no effect. */
static const tl_rule combined_rules[] = {
    {"losses loss_weights scalers ignore_nans check_variables_compatibility alpha no_autocast backend", TL_ANY},
    {"predicted_variables target_variables", TL_OFF},
    {0},
};
// clang-format on

void tl_loss_parts_refuse(tl_ctx *ctx, const tl_import *import, const char *what, const char *value)
{
    tl_import_limit(import, "cannot_train", tl_format(ctx, "its %s is %s", what, value));
}

int tl_loss_parts_release(const tl_import *import)
{
    int stated = tl_import_release(import, "anemoi.training");
    if (stated > 0)
        return stated;
    if (!tl_json_at(import->config, "training.scalers"))
        return 4;
    return tl_json_at(import->config, "task") ? 17 : 11;
}

typedef struct {
    const tl_import *import;
    int release;
    const json_t *all_scalers; /* names */
    tl_anemoi_parts *parts;
} walk;

static const json_t *all_scalers(tl_ctx *ctx, const tl_import *import)
{
    const json_t *stated = tl_import_setting(import, import->config, "training.scalers");
    if (!stated)
        return tl_json_own(ctx, json_pack("[sss]", "variable", "loss_weights_mask", "limited_area_mask"));

    json_t *names = tl_json_own(ctx, json_array()), *scaler;
    const char *name;
    json_object_foreach ((json_t *)stated, name, scaler)
        if (json_array_size(names) <= MAX_SCALERS)
            json_array_append_new(names, json_string(name));
    return names;
}

/* The list that the loss states. Before anemoi-training had scalers, it called such weights scalars. */
static const json_t *stated_scalers(const walk *w, const json_t *loss)
{
    return tl_json_at(loss, tl_json_at(w->import->config, "training.scalers") ? "scalers" : "scalars");
}

/* A list with "*" stands for all that are available, but those that it has with a "!" before them. */
static const json_t *expand(tl_ctx *ctx, const walk *w, const json_t *listed, const json_t *available)
{
    if (TL_MAX(json_array_size(listed), json_array_size(available)) > MAX_SCALERS) {
        tl_loss_parts_refuse(ctx, w->import, "loss",
                             tl_format(ctx, "scaled by over %d scalers", MAX_SCALERS));
        return NULL;
    }
    if (!tl_json_has(listed, "*"))
        return listed;

    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(available); i++) {
        json_t *name = json_array_get(available, i);
        if (json_is_string(name) && !tl_json_has(listed, tl_format(ctx, "!%s", json_string_value(name))))
            json_array_append(names, name);
    }
    return names;
}

/* The scalers of a member of a CombinedLoss, which has those in `outer`. */
static const json_t *scalers_of_member(tl_ctx *ctx, const walk *w, const json_t *member, const json_t *outer)
{
    const json_t *listed = stated_scalers(w, member);
    if (!listed)
        return outer;
    if (w->release >= 12)
        return expand(ctx, w, listed, w->release >= 14 ? w->all_scalers : outer);

    /* Until then the combination handed its own on, to the members that ask for them. */
    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(outer); i++) {
        json_t *name = json_array_get(outer, i);
        if (json_is_string(name) &&
            (tl_json_has(listed, "*") || tl_json_has(listed, json_string_value(name))))
            json_array_append(names, name);
    }
    return names;
}

/* A member's settings, over which the enclosing loss has written all of its own but those in `kept`. */
static json_t *handed_down(tl_ctx *ctx, const json_t *member, const json_t *outer, const char *kept)
{
    json_t *settings = tl_json_own(ctx, json_is_object(member) ? json_copy((json_t *)member) : json_object()),
           *value;
    if (json_is_string(member))
        json_object_set(settings, "_target_", (json_t *)member);
    const char *key;
    json_object_foreach ((json_t *)outer, key, value)
        if (!tl_among(key, "_target_ scalers scalars") && !tl_among(key, kept) && !json_is_null(value))
            json_object_set(settings, key, value);
    return settings;
}

static void visit(tl_ctx *ctx, const walk *w, tl_anemoi_part loss, int depth);

static void visit_members(tl_ctx *ctx, const walk *w, tl_anemoi_part loss, int depth)
{
    const json_t *members = tl_json_at(loss.settings, "losses"),
                 *weights = tl_json_at(loss.settings, "loss_weights");
    size_t count = json_array_size(members);
    if (count == 0 || count > TL_MAX_LOSS_PARTS)
        tl_loss_parts_refuse(ctx, w->import, tl_format(ctx, "%s.losses", loss.path),
                             tl_format(ctx, "not a list of 1 to %d losses", TL_MAX_LOSS_PARTS));
    if (w->release >= 14)
        tl_rules_check(ctx, w->import, loss.path, loss.settings, combined_rules, TL_BEARS_ON_TRAINING);

    for (size_t i = 0; i < count && count <= TL_MAX_LOSS_PARTS; i++) {
        const json_t *member = json_array_get(members, i), *weight = json_array_get(weights, i);
        if (weights &&
            (json_array_size(weights) != count || !json_is_number(weight) || json_number_value(weight) < 0))
            tl_loss_parts_refuse(ctx, w->import, tl_format(ctx, "%s.loss_weights", loss.path),
                                 "not a number of at least 0 for each loss");
        visit(ctx, w,
              (tl_anemoi_part){.path = tl_format(ctx, "%s.losses.%zu", loss.path, i),
                               .settings = handed_down(ctx, member, w->release < 14 ? loss.settings : NULL,
                                                       "losses loss_weights"),
                               .scalers = scalers_of_member(ctx, w, member, loss.scalers),
                               .weight = loss.weight * (weights ? fmax(json_number_value(weight), 0) : 1)},
              depth + 1);
    }
}

static bool has_one_plain_scale(const json_t *wrapper)
{
    const json_t *weights = tl_json_at(wrapper, "weights"),
                 *scales = tl_json_at(wrapper, "multiscale_config");
    const json_t *matrices = tl_json_at(scales ? scales : wrapper, "loss_matrices");
    return json_array_size(weights) == 1 && json_number_value(json_array_get(weights, 0)) > 0 &&
           !json_is_string(json_array_get(matrices, 0)) && (!scales || matrices);
}

static void visit_scale(tl_ctx *ctx, const walk *w, tl_anemoi_part loss, int depth)
{
    json_t *own = tl_json_own(ctx, json_copy((json_t *)loss.settings));
    json_object_del(own, "multiscale_config");
    tl_rules_check(ctx, w->import, loss.path, own, multiscale_rules, TL_BEARS_ON_TRAINING);

    const json_t *inner = tl_json_at(loss.settings, "per_scale_loss");
    visit(ctx, w,
          (tl_anemoi_part){.path = tl_format(ctx, "%s.per_scale_loss", loss.path),
                           .settings = inner,
                           .scalers = expand(ctx, w, stated_scalers(w, inner), w->all_scalers),
                           .weight = loss.weight *
                                     json_number_value(json_array_get(tl_json_at(own, "weights"), 0))},
          depth + 1);
}

static void visit(tl_ctx *ctx, const walk *w, tl_anemoi_part loss, int depth)
{
    const char *class =
        depth < MAX_DEPTH && json_is_object(loss.settings) ? tl_rule_spelling(ctx, loss.settings) : "";
    if (w->parts->count == TL_MAX_LOSS_PARTS) {
        tl_loss_parts_refuse(ctx, w->import, "loss",
                             tl_format(ctx, "made of over %d parts", TL_MAX_LOSS_PARTS));
    } else if (tl_equal(class, "CombinedLoss")) {
        visit_members(ctx, w, loss, depth);
    } else if (tl_equal(class, "MultiscaleLossWrapper") && has_one_plain_scale(loss.settings)) {
        visit_scale(ctx, w, loss, depth);
    } else if (tl_equal(class, "FilteringLossWrapper") && depth == 0) {
        /* This wrapper keeps its scalers to itself, so the loss within has none. */
        w->parts->items[w->parts->count++] = (tl_anemoi_part){
            .path = tl_format(ctx, "%s.loss", loss.path),
            .settings = handed_down(ctx, tl_json_at(loss.settings, "loss"), loss.settings, "loss"),
            .weight = loss.weight,
            .filtered = true};
    } else {
        w->parts->items[w->parts->count++] = loss;
    }
}

tl_anemoi_parts tl_loss_parts_import(tl_ctx *ctx, const tl_import *import)
{
    tl_anemoi_parts parts = {0};
    walk w = {.import = import,
              .release = tl_loss_parts_release(import),
              .all_scalers = all_scalers(ctx, import),
              .parts = &parts};
    const json_t *loss = tl_import_setting(import, import->config, "training.training_loss");
    if (!tl_json_at(import->config, "training.scalers") && !tl_rule_is_empty(tl_json_at(loss, "scalers")))
        tl_loss_parts_refuse(ctx, import, "training.scalers", "missing");

    tl_anemoi_part whole = {.path = "training.training_loss",
                            .settings = loss,
                            .scalers = expand(ctx, &w, stated_scalers(&w, loss), w.all_scalers),
                            .weight = 1};
    visit(ctx, &w, whole, 0);
    if (parts.count == 0)
        parts.items[parts.count++] = (tl_anemoi_part){.path = whole.path, .weight = 1};
    return parts;
}
