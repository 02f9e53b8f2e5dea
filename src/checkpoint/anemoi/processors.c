/* Anemoi's processors: the statistics behind its normaliser, and what its imputers put in place of NaN. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

#include <stdlib.h>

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

/* A statistic's name or a number, as text; the last list that has the variable counts. */
static const char *method_for(tl_ctx *ctx, const json_t *methods, const char *variable)
{
    const json_t *otherwise = tl_json_at(methods, "default");
    const char *key, *method = json_is_number(otherwise) ? tl_json_text(ctx, otherwise, 0)
                                                         : tl_json_string(methods, "default", "none");
    json_t *listed;
    json_object_foreach ((json_t *)methods, key, listed)
        if (!tl_equal(key, "default") && tl_json_has(listed, variable))
            method = key;
    return method;
}

/* `normalised` says whether the imputer runs after the normaliser. */
static void impute(tl_ctx *ctx, const tl_import *import, const char *imputer, const char *method,
                   bool normalised, tl_variable *v)
{
    char *end;
    double value = strtod(method, &end);
    if (end == method || *end) {
        tl_check(ctx, normalised || !is_remapped(import, v->name),
                 "its imputer '%s' fills %s with its %s, which the normaliser's remap has overwritten; use a "
                 "model that imputes a constant there",
                 imputer, v->name, method);
        value = tl_import_statistic(ctx, import, method, v->name);
    }
    v->fill = normalised ? (float)value : (float)value * v->mul + v->add;
    tl_check(ctx, isfinite(v->fill), "its imputer '%s' fills %s with '%s', which is no number", imputer,
             v->name, method);
}

void tl_import_processing(tl_ctx *ctx, const tl_import *import, tl_variable *variables, size_t count)
{
    for (tl_variable *v = variables; v < variables + count; v++)
        if (is_remapped(import, v->name))
            v->mean = v->stdev = NAN;

    json_t *processors = in_running_order(ctx, import), *processor;
    bool normalised = false;
    const char *name;
    json_object_foreach (processors, name, processor) {
        normalised |= tl_equal(tl_import_class(processor), "InputNormalizer");
        if (!tl_among(tl_import_class(processor), "InputImputer ConstantImputer"))
            continue;
        for (tl_variable *v = variables; tl_ok(ctx) && v < variables + count; v++) {
            tl_scope scope = tl_scope_open(ctx);
            const char *method = method_for(ctx, tl_json_at(processor, "config"), v->name);
            if (isnan(v->fill) && !tl_equal(method, "none"))
                impute(ctx, import, name, method, normalised, v);
            tl_scope_close(ctx, scope);
        }
    }
}
