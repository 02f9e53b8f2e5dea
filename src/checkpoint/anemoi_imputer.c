/* What Anemoi's imputers put in place of NaN. Declared in anemoi.h. */
#include "base/text.h"
#include "checkpoint/anemoi.h"

#include <stdlib.h>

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

static double value_of(tl_ctx *ctx, const char *method, const tl_py *statistics, const json_t *names,
                       const char *variable)
{
    char *end;
    double constant = strtod(method, &end);
    if (end != method && !*end)
        return constant;
    const double *values = tl_py_vector(ctx, tl_py_get(statistics, method), json_array_size(names));
    for (size_t i = 0; values && i < json_array_size(names); i++)
        if (tl_json_has(json_array_get(names, i), variable))
            return values[i];
    return NAN;
}

void tl_import_imputers(tl_ctx *ctx, const tl_import *import, const tl_py *statistics, const json_t *names,
                        tl_variable *variables, size_t count)
{
    bool normalised = false; /* processors run in the order of the config */
    const char *name;
    json_t *processor;
    json_object_foreach (tl_json_at(tl_import_setting(import, import->config, "data"), "processors"), name,
                         processor) {
        normalised |= tl_equal(tl_import_class(processor), "InputNormalizer");
        if (!tl_among(tl_import_class(processor), "InputImputer ConstantImputer"))
            continue;
        for (tl_variable *v = variables; tl_ok(ctx) && v < variables + count; v++) {
            tl_scope scope = tl_scope_open(ctx);
            const char *method = method_for(ctx, tl_json_at(processor, "config"), v->name);
            if (isnan(v->fill) && !tl_equal(method, "none")) {
                float value = (float)value_of(ctx, method, statistics, names, v->name);
                v->fill = normalised ? value : value * v->mul + v->add;
                tl_check(ctx, isfinite(v->fill), "its imputer '%s' fills %s with '%s', which is no number",
                         name, v->name, method);
            }
            tl_scope_close(ctx, scope);
        }
    }
}

bool tl_import_masks_loss(const tl_import *import)
{
    const json_t *loss = tl_import_setting(import, import->config, "training.training_loss");
    const char *name;
    json_t *scaler;
    json_object_foreach ((json_t *)tl_import_setting(import, import->config, "training.scalers"), name,
                         scaler)
        if (tl_equal(tl_import_class(scaler), "NaNMaskScaler") &&
            tl_json_has(tl_json_at(loss, "scalers"), name))
            return true;
    return tl_json_has(tl_json_at(loss, "scalars"), "loss_weights_mask");
}
