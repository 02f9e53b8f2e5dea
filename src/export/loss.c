/* The loss as Anemoi's config has it. */
#include "base/text.h"
#include "export/scalers.h"
#include "job/balance.h"

/* Whether the points come circle by circle from the north, and each circle eastwards from longitude 0. */
static bool has_usual_order(const tl_circles *circles)
{
    for (const tl_circle *circle = circles->items; circle < circles->items + circles->count; circle++) {
        if (fabs(circle->first_longitude) * (double)circle->count > 0.2)
            return false;
        for (size_t i = circle->first; i < circle->first + circle->count; i++)
            if ((size_t)circles->order[i] != i)
                return false;
    }
    return true;
}

static bool is_n320(const tl_circles *circles, const tl_graph *graph)
{
    enum { CIRCLES = 640, POINTS = 542080 };
    return circles->gaussian && circles->count == CIRCLES && graph->points.count == POINTS;
}

/* What Anemoi lacks of the term, or NULL. */
static const char *obstacle_of(tl_ctx *ctx, const tl_exporter *e, const tl_loss_term *term)
{
    const tl_loss_part *part = term->part;
    const tl_circles *circles = &term->transform.circles;
    const char *function = part->kind->kind.name;
    if (!part->kind->kind.anemoi_class)
        return tl_format(ctx, "the loss %s", function);
    if (part->points == TL_EQUAL_POINTS)
        return tl_format(ctx, "%spoints=%s", part->key, tl_loss_points_names[part->points]);
    if (!part->kind->of_spectra)
        return NULL;

    if (term->transform.kind != TL_SHT) {
        if (term->transform.kind == TL_DCT && part->lowpass)
            return "a low-pass filter on the cosine transform";
        return part->kind->by_bands ? tl_format(ctx, "the loss %s on a plane", function) : NULL;
    }
    bool is_known = tl_circles_are_octahedral(circles) || is_n320(circles, e->domain->layout.graph);
    return is_known && has_usual_order(circles)
               ? NULL
               : "spherical harmonics on other grids than octahedral ones and N320";
}

static void use_scaler(const tl_variable_scalers *scalers, json_t *settings, const char *name, json_t *scaler)
{
    json_object_set(scalers->scalers, name, scaler);
    json_array_append_new(json_object_get(settings, "scalers"), json_string(name));
}

static bool has_imputer(const tl_exporter *e)
{
    const char *name;
    json_t *processor;
    json_object_foreach (tl_json_at(e->anemoi_config, "data.datasets." TL_DATA ".processors"), name,
                         processor)
        if (tl_after(name, "imputer"))
            return true;
    return false;
}

static bool leaves_gaps_out(const tl_exporter *e, const tl_loss_part *part)
{
    return part->missing == TL_SKIP_INPUT_GAPS ||
           (part->missing == TL_SKIP_MISSING && !e->config->fill_targets);
}

static json_t *node_weights(tl_ctx *ctx)
{
    return tl_template(
        ctx, "{'_target_': '" TL_SCALERS
             "GraphNodeAttributeScaler', 'nodes_attribute_name': 'area_weight', 'norm': 'unit-sum'}");
}

static json_t *mask_scaler(tl_ctx *ctx, const char *attribute)
{
    return tl_template(ctx,
                       "{'_target_': '" TL_SCALERS
                       "GraphNodeAttributeScaler', 'nodes_attribute_name': '%s', 'norm': null}",
                       attribute);
}

static void add_points(tl_ctx *ctx, const tl_exporter *e, const tl_loss_part *part,
                       const tl_variable_scalers *scalers, json_t *settings)
{
    use_scaler(scalers, settings, "node_weights", node_weights(ctx));
    if (part->points == TL_REGION_POINTS)
        use_scaler(scalers, settings, "limited_area_mask", mask_scaler(ctx, "cutout_mask"));
    if (part->points == TL_OUTSIDE_POINTS && e->domain->layout.graph->n_regional > 0)
        use_scaler(scalers, settings, "outside_mask", mask_scaler(ctx, "boundary_mask"));
    if (!has_imputer(e) || leaves_gaps_out(e, part))
        use_scaler(scalers, settings, "nan_mask_weights",
                   tl_template(ctx, "{'_target_': '" TL_SCALERS "NaNMaskScaler'}"));
}

static json_t *transform_settings(tl_ctx *ctx, const tl_graph *graph, const tl_transform *transform)
{
    if (transform->kind == TL_SHT && tl_circles_are_octahedral(&transform->circles))
        return tl_template(ctx, "{'transform': 'octahedral_sht', 'nlat': %zu, 'truncation': %d}",
                           transform->circles.count, transform->truncation);
    if (transform->kind == TL_SHT)
        return tl_template(ctx, "{'transform': 'reduced_sht', 'grid': 'n320', 'truncation': %d}",
                           transform->truncation);

    json_t *settings = tl_template(ctx, "{'transform': '%s2d', 'x_dim': %lld, 'y_dim': %lld}",
                                   tl_transform_names[transform->kind], (long long)transform->columns,
                                   (long long)transform->rows);
    if (transform->kind == TL_FFT)
        json_object_set_new(settings, "apply_filter", json_boolean(transform->lowpass));
    if (graph->n_regional > 0)
        json_object_set(settings, "subgrid", tl_template(ctx, "[0, %zu]", graph->n_regional));
    return settings;
}

/* Anemoi sums over the spectrum, and a scaler makes that the mean. It takes no missing targets. */
static void add_spectra(tl_ctx *ctx, const tl_exporter *e, const tl_loss_term *term,
                        const tl_variable_scalers *scalers, json_t *settings)
{
    const tl_loss_part *part = term->part;
    json_object_update(settings, transform_settings(ctx, e->domain->layout.graph, &term->transform));
    json_object_set_new(settings, "ignore_nans", json_false());
    if (part->magnitude)
        json_object_set_new(settings, "coefficient_magnitude", json_true());

    long long modes = part->kind->by_bands ? tl_transform_bands(&term->transform)
                                           : tl_transform_coefficients(&term->transform);
    use_scaler(scalers, settings, tl_format(ctx, "mean_of_%lld", modes),
               tl_template(ctx,
                           "{'_target_': '" TL_SCALERS "SpectralDimensionScaler', 'n_spectral_modes': %lld}",
                           modes));
    if (e->training && has_imputer(e) && leaves_gaps_out(e, part))
        tl_note(ctx,
                "warning     Anemoi's spectra will have imputed values where targets are missing, as with "
                "%smissing=impute",
                part->key);
}

static void add_variables(const tl_exporter *e, const tl_loss_part *part, json_t *settings)
{
    const tl_variables *variables = &e->config->variables;
    const tl_variable *outputs = variables->items + variables->n_forcings;
    if (part->n_chosen == variables->n_outputs && !part->targets)
        return;

    json_t *predicted = json_array(), *targets = json_array();
    for (int i = 0; i < variables->n_outputs; i++) {
        if (!part->chosen[i])
            continue;
        int column = part->targets ? part->targets[i] : i;
        const tl_variable *target = column < variables->n_outputs
                                        ? &outputs[column]
                                        : &e->loss.targets.items[column - variables->n_outputs];
        json_array_append_new(predicted, json_string(outputs[i].name));
        json_array_append_new(targets, json_string(target->name));
    }
    json_object_update_new(
        settings, json_pack("{so so}", "predicted_variables", predicted, "target_variables", targets));

    /* The loss compares normalised values, whatever they stand for. */
    if (part->targets)
        json_object_set_new(settings, "check_variables_compatibility",
                            json_pack("{sb sb sb sb}", "ignore_units", true, "ignore_processing_period", true,
                                      "ignore_time_processing", true, "ignore_type_of_level", true));
}

static json_t *part_settings(tl_ctx *ctx, const tl_exporter *e, int index, const tl_variable_scalers *scalers)
{
    const tl_loss_term *term = &e->loss_terms.terms[index];
    const tl_loss_part *part = term->part;
    json_t *settings = tl_template(ctx, "{'_target_': '%s', 'scalers': [], 'ignore_nans': true}",
                                   part->kind->kind.anemoi_class);
    json_array_extend(json_object_get(settings, "scalers"), scalers->of_part[index]);
    if (part->kind->parameter.key)
        json_object_set_new(settings, tl_last_part(part->kind->parameter.key), json_real(part->parameter));

    add_variables(e, part, settings);
    if (part->kind->of_spectra)
        add_spectra(ctx, e, term, scalers, settings);
    else
        add_points(ctx, e, part, scalers, settings);
    json_array_append_new(json_object_get(settings, "scalers"), json_string("time_steps"));
    return settings;
}

static json_t *loss_settings(tl_ctx *ctx, const tl_exporter *e, const tl_variable_scalers *scalers)
{
    if (e->loss.n_parts == 1 && e->loss.parts->weight == 1)
        return part_settings(ctx, e, 0, scalers);

    json_t *combined = tl_template(
        ctx,
        "{'_target_': 'anemoi.training.losses.combined.CombinedLoss', 'losses': [], 'loss_weights': []}");
    for (int i = 0; i < e->loss.n_parts; i++) {
        json_array_append(json_object_get(combined, "losses"), part_settings(ctx, e, i, scalers));
        json_array_append_new(json_object_get(combined, "loss_weights"), json_real(e->loss.parts[i].weight));
    }
    return combined;
}

void tl_export_error_scales(tl_ctx *ctx, const tl_exporter *e, tl_loss_config *loss)
{
    const tl_variables *variables = &e->config->variables;
    const double *scales = tl_balance_scales(ctx, e->recipe, e->domain->recipe, variables);
    bool has_outside = tl_cutout_forecasts_in(e->domain->layout.grid, TL_GLOBE);
    for (int i = 0, count = loss->n_parts; scales && i < count; i++) {
        tl_loss_part *part = &loss->parts[i];
        if (part->points == TL_OUTSIDE_POINTS)
            continue;
        if (part->points == TL_ALL_POINTS && !part->kind->of_spectra && has_outside) {
            if (!tl_require(ctx, part->kind->terms && loss->n_parts < TL_MAX_LOSS_PARTS,
                            "Anemoi cannot give the variables of this loss other weights in the region than "
                            "outside it; "
                            "set loss.balance=false"))
                return;
            tl_loss_part *outside = &loss->parts[loss->n_parts++];
            *outside = *part;
            outside->points = TL_OUTSIDE_POINTS;
            part->points = TL_REGION_POINTS;
        }

        part->weights = tl_duplicate(ctx, part->weights, (size_t)variables->n_outputs, sizeof *part->weights);
        for (int output = 0; output < variables->n_outputs; output++)
            part->weights[output] *= tl_loss_regional_factor(part->kind, scales[output]);
    }
}

void tl_export_loss(tl_ctx *ctx, const tl_exporter *e, json_t *training)
{
    tl_variable_scalers scalers;
    bool can_state = tl_export_scalers(ctx, e, &scalers) && !e->cannot_train && e->loss.n_parts > 0;
    /* The metrics of validation use these two. */
    json_object_set(scalers.scalers, "node_weights", node_weights(ctx));
    json_object_set(scalers.scalers, "time_steps",
                    tl_template(ctx, "{'_target_': '" TL_SCALERS "UniformTimeStepScaler'}"));
    tl_json_put(training, "variable_groups.datasets." TL_DATA, json_incref(scalers.groups));
    tl_json_put(training, "scalers.datasets." TL_DATA, json_incref(scalers.scalers));

    for (int i = 0; i < e->loss.n_parts; i++) {
        const char *obstacle = obstacle_of(ctx, e, &e->loss_terms.terms[i]);
        tl_check(ctx, !e->training || !obstacle, "Anemoi lacks %s; choose another with loss.function",
                 obstacle);
        can_state &= !obstacle;
    }
    /* Only an export for training has the variables that just the loss sees. */
    can_state &= e->training || e->loss.targets.count == 0;

    /* An inference checkpoint rather states no loss than a wrong one. */
    if (can_state && tl_ok(ctx))
        tl_json_put(training, "training_loss.datasets." TL_DATA,
                    json_incref(loss_settings(ctx, e, &scalers)));
}
