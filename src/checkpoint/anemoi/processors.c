#include "checkpoint/anemoi/processors.h"

#include "base/text.h"
#include "checkpoint/anemoi/rules.h"

#include <stdlib.h>

enum { MAX_PROCESSORS = 256 };

// clang-format off
static const tl_rule no_rules[] = {{0}};
/* The normaliser's buffers give the effect of its methods. */
static const tl_rule normaliser_methods[] = {
    {"default", TL_ONLY("mean-std std min-max max none")},
    {"mean-std std min-max max none remap", TL_ANY},
    {"normalizer", TL_ONLY("none")},
    {0},
};
/* Here and below, a method has a list of variables, and not a map. */
static const tl_rule imputer_methods[] = {
    {"default", TL_ANY},
    {"none mean stdev minimum maximum [-.0-9]*", TL_ANY, no_rules},
    {0},
};
/* The methods of these are variables, names of clamps or numbers, and are checked as they are read. */
static const tl_rule other_methods[] = {
    {"normalizer", TL_ONLY("mean-std std min-max max none")},
    {"*", TL_ANY, no_rules},
    {0},
};
static const tl_rule normaliser_rules[] = {{"config", TL_ANY, normaliser_methods}, {0}};
static const tl_rule imputer_rules[] = {{"config", TL_ANY, imputer_methods}, {0}};
static const tl_rule other_rules[] = {{"config", TL_ANY, other_methods}, {0}};
static const tl_rule idle_rules[] = {{"config", TL_ANY}, {0}};
// clang-format on

bool tl_import_is_idle(const json_t *processor)
{
    const json_t *methods = tl_json_at(processor, "config");
    const char *key;
    json_t *listed;
    json_object_foreach ((json_t *)methods, key, listed)
        if (!tl_rule_is_empty(listed) && !tl_equal(key, "none") && !tl_json_has(listed, "none"))
            return false;
    return tl_among(tl_import_class(processor), "Remapper Monomapper Multimapper");
}

static const tl_rule *rules_for(const char *class)
{
    if (tl_equal(class, "InputNormalizer"))
        return normaliser_rules;
    return tl_rule_matches(class, "*InputImputer *ConstantImputer") ? imputer_rules : other_rules;
}

void tl_import_check_processors(tl_ctx *ctx, const tl_import *import)
{
    const char *name;
    json_t *processor;
    json_object_foreach (tl_import_processors(import), name, processor) {
        tl_rule rule = {
            name,
            TL_ONLY("InputNormalizer " TL_STATIC_IMPUTERS " " TL_DYNAMIC_IMPUTERS " " TL_POST_PROCESSORS),
            rules_for(tl_import_class(processor))};
        if (tl_import_is_idle(processor))
            rule = (tl_rule){name, TL_ANY, idle_rules};
        tl_rule_check(ctx, import, tl_format(ctx, "data.processors.%s", name), processor, &rule,
                      TL_BEARS_ON_FORECASTS);
    }
}

double tl_import_statistic(tl_ctx *ctx, const tl_import *import, const char *statistic, const char *variable)
{
    const json_t *names = tl_json_at(tl_import_setting(import, import->metadata, "dataset"), "variables");
    const double *values =
        tl_py_vector(ctx, tl_py_get(import->statistics, statistic), json_array_size(names));
    for (size_t i = 0; values && i < json_array_size(names); i++)
        if (tl_json_has(json_array_get(names, i), variable))
            return values[i];
    return NAN;
}

double tl_import_normalised(tl_ctx *ctx, const tl_import *import, const char *method, const char *variable,
                            double value)
{
    double centre = 0, scale = 1;
    if (tl_equal(method, "mean-std"))
        centre = tl_import_statistic(ctx, import, "mean", variable);
    else if (tl_equal(method, "min-max"))
        centre = tl_import_statistic(ctx, import, "minimum", variable);

    if (tl_among(method, "mean-std std"))
        scale = tl_import_statistic(ctx, import, "stdev", variable);
    else if (tl_among(method, "min-max max"))
        scale = tl_import_statistic(ctx, import, "maximum", variable) - centre;
    return (value - centre) / scale;
}

/* A normaliser's `remap` overwrites the variable's statistics with another's, in the file too. */
static bool is_remapped(const tl_import *import, const char *variable)
{
    const char *name;
    json_t *processor;
    json_object_foreach (tl_import_processors(import), name, processor) {
        const json_t *source = json_object_get(tl_json_at(processor, "config.remap"), variable);
        if (json_is_string(source) && !tl_json_has(source, variable))
            return true;
    }
    return false;
}

/* The processors by name, in the order in which they run. The JSON of an inference checkpoint may be sorted,
 * so there the modules give the order. A training checkpoint pickles its config, which keeps it. */
static json_t *in_running_order(tl_ctx *ctx, const tl_import *import)
{
    json_t *configured = tl_import_processors(import);
    const tl_py *holder = tl_import_module(import, tl_torch_root(import->file), "pre_processors");
    if (!holder)
        return configured;

    json_t *ordered = tl_json_own(ctx, json_object());
    const tl_py *modules =
        tl_py_fields(tl_py_get(tl_py_get(tl_py_get(holder, "_modules"), "processors"), "_modules"));
    for (size_t i = 0; i < tl_py_pairs(modules); i++) {
        const char *name = tl_py_text(modules->items[2 * i], "?");
        json_object_set(ordered, name, json_object_get(configured, name));
    }
    tl_check(ctx, json_object_size(ordered) == json_object_size(configured),
             "its modules have other processors than its data.processors; give the checkpoint as "
             "anemoi-training wrote it");
    return ordered;
}

static tl_processor_list list_processors(tl_ctx *ctx, const tl_import *import)
{
    json_t *ordered = in_running_order(ctx, import), *block;
    if (!tl_require(ctx, json_object_size(ordered) <= MAX_PROCESSORS, "it has over %d processors",
                    MAX_PROCESSORS))
        return (tl_processor_list){0};

    tl_processor_list list = {.items = TL_NEW(ctx, tl_processor, json_object_size(ordered))};
    const char *name;
    json_object_foreach (ordered, name, block)
        list.items[list.count++] = (tl_processor){name, tl_import_class(block), tl_json_at(block, "config")};
    return list;
}

/* The last list that has the variable counts. */
const char *tl_processors_method(tl_ctx *ctx, const json_t *methods, const char *variable)
{
    const char *key, *method = NULL;
    json_t *listed;
    json_object_foreach ((json_t *)methods, key, listed)
        if (!tl_among(key, "default remap normalizer") && tl_json_has(listed, variable))
            method = key;
    if (method)
        return method;

    const json_t *otherwise = tl_json_at(methods, "default");
    return json_is_number(otherwise) ? tl_json_text(ctx, otherwise, 0)
                                     : tl_json_string(methods, "default", "none");
}

void tl_processors_require_own_statistics(tl_ctx *ctx, const tl_import *import, const char *processor,
                                          const char *variable)
{
    tl_check(
        ctx, !is_remapped(import, variable),
        "its processor '%s' uses the statistics of %s, which the normaliser's remap has overwritten; use a "
        "model that has a constant there",
        processor, variable);
}

/* The imputer at hand. */
typedef struct {
    const tl_import *import;
    const tl_processor *processor;
    bool normalised; /* it runs after the normaliser */
    tl_variable *variables;
    size_t count;
} imputer;

static void fill_with_value(tl_ctx *ctx, const imputer *by, const char *method, tl_variable *v)
{
    char *end;
    double value = strtod(method, &end);
    if (end == method || *end) {
        if (!by->normalised)
            tl_processors_require_own_statistics(ctx, by->import, by->processor->name, v->name);
        value = tl_import_statistic(ctx, by->import, method, v->name);
    }
    v->fill = by->normalised ? (float)value : (float)value * v->mul + v->add;
}

static void fill_with_copy(const imputer *by, const char *source_name, tl_variable *v)
{
    for (const tl_variable *source = by->variables; source < by->variables + by->count; source++) {
        if (!tl_equal(source->name, source_name))
            continue;
        v->fill_from = source->name;
        v->fill_scale = by->normalised ? 1 : v->mul / source->mul;
        v->fill = by->normalised ? 0 : v->add - source->add * v->fill_scale;
    }
}

/* A variable that an earlier imputer has filled has no gaps left for this one. */
static void impute(tl_ctx *ctx, const imputer *by)
{
    const tl_processor *processor = by->processor;
    for (tl_variable *v = by->variables; tl_ok(ctx) && v < by->variables + by->count; v++) {
        tl_scope scope = tl_scope_open(ctx);
        const char *method = tl_processors_method(ctx, processor->methods, v->name);
        if (isnan(v->fill) && !tl_equal(method, "none")) {
            if (tl_rule_matches(processor->class, "*CopyImputer"))
                fill_with_copy(by, method, v);
            else
                fill_with_value(ctx, by, method, v);
            v->keeps_fill = tl_among(processor->class, TL_DYNAMIC_IMPUTERS);
            tl_check(ctx, isfinite(v->fill),
                     "its imputer '%s' fills %s with '%s', which is no number and no variable of the model",
                     processor->name, v->name, method);
        }
        tl_scope_close(ctx, scope);
    }
}

void tl_import_processing(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count)
{
    for (tl_variable *v = variables; v < variables + count; v++)
        if (is_remapped(import, v->name))
            v->mean = v->stdev = NAN;

    tl_processor_list list = list_processors(ctx, import);
    imputer by = {.import = import, .variables = variables, .count = count};
    for (size_t i = 0; i < list.count; i++) {
        by.processor = &list.items[i];
        by.normalised |= tl_equal(by.processor->class, "InputNormalizer");
        if (tl_among(by.processor->class, TL_STATIC_IMPUTERS " " TL_DYNAMIC_IMPUTERS))
            impute(ctx, &by);
    }
    import->model->post = tl_processors_read_post(ctx, import, list, variables, count);
}
