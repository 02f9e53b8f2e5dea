/* The model's normaliser, imputers and post-processors as Anemoi's data.processors. Anemoi runs that list
 * forwards on inputs, and backwards on outputs. */
#include "base/text.h"
#include "export/parts.h"

#define PROCESSORS "anemoi.models.preprocessing."

/* The methods of the processor with this name, which is appended if it is new. */
static json_t *methods_of(tl_ctx *ctx, json_t *all, const char *name, const char *class)
{
    if (!json_object_get(all, name))
        json_object_set(
            all, name,
            tl_template(ctx, "{'_target_': '" PROCESSORS "%s', 'config': {'default': 'none'}}", class));
    return tl_json_at(json_object_get(all, name), "config");
}

/* Adding zero leaves no negative zero, which Python would take for the same key. */
static const char *number_key(tl_ctx *ctx, double value)
{
    return tl_number_key(ctx, (float)value + 0.0F);
}

/* The nearest of Anemoi's methods. It counts only if Anemoi is told to drop the checkpoint's normaliser. */
static const char *method_of(const tl_variable *v)
{
    if (v->add != 0)
        return "mean-std";
    if (v->mul == 1)
        return "none";
    return fabs(v->mul * v->stdev - 1) < 1e-4 ? "std" : "max";
}

/* A variable without statistics of its own, but with the normaliser of another, has that one's. */
static const tl_variable *owner_of_statistics(const tl_exporter *e, const tl_variable *v)
{
    for (size_t i = 0; isnan(v->stdev) && v->mul != 1 && i < e->count; i++) {
        const tl_variable *other = e->variables[i];
        if (!isnan(other->stdev) && other->mul == v->mul && other->add == v->add)
            return other;
    }
    return v;
}

static void add_normaliser(tl_ctx *ctx, const tl_exporter *e, json_t *all)
{
    json_t *methods = methods_of(ctx, all, "normalizer", "normalizer.InputNormalizer"),
           *remap = json_object();
    json_object_set_new(methods, "default", json_string("mean-std"));
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = e->variables[i], *owner = owner_of_statistics(e, v);
        if (owner != v)
            json_object_set_new(remap, v->name, json_string(owner->name));
        if (!tl_equal(method_of(owner), "mean-std"))
            tl_export_list_under(methods, method_of(owner), v->name);
    }
    if (json_object_size(remap) > 0)
        json_object_set(methods, "remap", remap);
    json_decref(remap);
}

static bool copies_physical_values(const tl_variable *v)
{
    return v->fill_from && (v->fill != 0 || v->fill_scale != 1);
}

/* Whether constants are filled in before the normaliser, so that their holes are made after it is undone. */
static bool imputes_first(const tl_exporter *e)
{
    for (size_t i = 0; i < e->count; i++)
        if (copies_physical_values(e->variables[i]))
            return true;
    for (size_t i = 0; i < e->config->post.count; i++) {
        const tl_post_processor *p = &e->config->post.items[i];
        if (p->physical && !p->sees_holes)
            return true;
    }
    return false;
}

/* The name of the processor that fills the variable's NaN, or NULL if none does. */
static const char *imputer_of(const tl_exporter *e, const tl_variable *v)
{
    if (!isnan(v->fill) || tl_export_masked(e, v))
        return v->keeps_fill ? TL_GAPS : "imputer";
    return e->domain->source.policy.nan_inputs == TL_FILL_NAN ? TL_GAPS : NULL;
}

static void add_constant_imputers(tl_ctx *ctx, const tl_exporter *e, bool physical, json_t *all)
{
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = e->variables[i];
        if (!imputer_of(e, v) || v->fill_from)
            continue;
        float fill = isnan(v->fill) ? tl_variable_normalised_mean(v) : v->fill;
        tl_export_list_under(methods_of(ctx, all, imputer_of(e, v), "imputer.ConstantImputer"),
                             number_key(ctx, physical ? (fill - v->add) / v->mul : fill), v->name);
    }
}

static void add_copy_imputers(tl_ctx *ctx, const tl_exporter *e, bool physical, json_t *all)
{
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = e->variables[i];
        if (!v->fill_from || copies_physical_values(v) != physical)
            continue;
        const char *name =
            tl_format(ctx, "%s_of_%s_copies", imputer_of(e, v), physical ? "physical" : "normalised");
        tl_export_list_under(methods_of(ctx, all, name, "imputer.CopyImputer"), v->fill_from, v->name);
    }
}

static const char *class_of(const tl_post_processor *p)
{
    if (p->place == TL_POST_WHERE_ZERO)
        return "postprocessor.ConditionalZeroPostprocessor";
    if (p->place == TL_POST_WHERE_MISSING)
        return "postprocessor.ConditionalNaNPostprocessor";
    for (size_t i = 0; i < p->count; i++)
        if (isfinite(p->ranges[i].high))
            return "postprocessor.Postprocessor";
    return "postprocessor.NormalizedReluPostprocessor";
}

static const char *method_for_range(tl_ctx *ctx, const tl_post_processor *p, const tl_post_range *range)
{
    if (p->place == TL_POST_WHERE_MISSING)
        return "nan";
    if (!tl_equal(tl_last_part(class_of(p)), "Postprocessor"))
        return number_key(ctx, range->low);

    const char *method = tl_post_clamp_name(*range);
    tl_check(ctx, method, "Anemoi has no post-processor that clamps %s as this model does", range->name);
    return method ? method : "none";
}

static void add_post_processors(tl_ctx *ctx, const tl_exporter *e, bool physical, bool sees_holes,
                                json_t *all)
{
    for (size_t number = e->config->post.count; number > 0; number--) {
        const tl_post_processor *p = &e->config->post.items[number - 1];
        if (p->physical != physical || p->sees_holes != sees_holes)
            continue;
        json_t *methods = methods_of(ctx, all, tl_format(ctx, "post_processor_%zu", number), class_of(p));
        if (p->condition)
            json_object_set_new(methods, "remap", json_string(p->condition));
        for (size_t i = 0; i < p->count; i++)
            tl_export_list_under(methods, method_for_range(ctx, p, &p->ranges[i]), p->ranges[i].name);
    }
}

/* The processors on one side of the normaliser. */
static void add_side(tl_ctx *ctx, const tl_exporter *e, bool physical, json_t *all)
{
    add_post_processors(ctx, e, physical, true, all);
    if (imputes_first(e) == physical)
        add_constant_imputers(ctx, e, physical, all);
    add_copy_imputers(ctx, e, physical, all);
    add_post_processors(ctx, e, physical, false, all);
}

json_t *tl_export_processors(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *all = tl_json_own(ctx, json_object());
    add_side(ctx, e, true, all);
    add_normaliser(ctx, e, all);
    add_side(ctx, e, false, all);
    return all;
}
