/* The metadata of a checkpoint, by which anemoi-inference gathers inputs and names outputs. */
#include "base/date.h"
#include "checkpoint/anemoi/dates.h"
#include "export/parts.h"
#include "runs/ancestry.h"

/* `roles` has a bit for each role that is listed. */
static json_t *indices(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector, unsigned roles)
{
    json_t *list = tl_json_own(ctx, json_array());
    json_int_t place = 0;
    for (size_t i = 0; i < e->count; i++) {
        if (!tl_export_vector_has(vector, e->variables[i]->role))
            continue;
        if (roles & 1U << e->variables[i]->role)
            json_array_append_new(list, json_integer(place));
        place++;
    }
    return list;
}

json_t *tl_export_indices_of_role(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector, tl_role role)
{
    return indices(ctx, e, vector, 1U << role);
}

json_t *tl_export_indices_of_part(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector,
                                  tl_export_vector part)
{
    unsigned roles = 0;
    for (tl_role role = 0; role <= TL_LOSS_TARGET; role++)
        if (tl_export_vector_has(part, role))
            roles |= 1U << role;
    return indices(ctx, e, vector, roles);
}

/* Anemoi's lists for the inputs or the outputs, as places in a vector. Returns a new reference. */
static json_t *index_lists(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector, tl_export_vector part)
{
    json_t *lists = json_pack("{sO sO sO}", "full", tl_export_indices_of_part(ctx, e, vector, part), "target",
                              tl_export_indices_of_role(ctx, e, vector, TL_LOSS_TARGET), "name_to_index",
                              tl_export_places(ctx, e, vector));
    for (tl_role role = 0; role < TL_ROLES; role++)
        json_object_set(lists, tl_role_names[role], tl_export_indices_of_role(ctx, e, vector, role));
    return lists;
}

/* A new reference. */
static json_t *data_indices(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *all = json_object();
    tl_json_put(all, "data.input", index_lists(ctx, e, TL_DATASET_VECTOR, TL_INPUT_VECTOR));
    tl_json_put(all, "data.output", index_lists(ctx, e, TL_DATASET_VECTOR, TL_TARGET_VECTOR));
    tl_json_put(all, "model.input", index_lists(ctx, e, TL_INPUT_VECTOR, TL_INPUT_VECTOR));
    tl_json_put(all, "model.output", index_lists(ctx, e, TL_OUTPUT_VECTOR, TL_OUTPUT_VECTOR));
    return all;
}

static json_t *for_inference(tl_ctx *ctx, const tl_exporter *e)
{
    int times = e->config->input_times;
    json_t *section = tl_template(ctx,
                                  "{'variable_types': {}, 'timesteps': {'timestep': '%s', "
                                  "'input_relative_date_indices': [], "
                                  "'output_relative_date_indices': [%d]}, 'shapes': {'input_timesteps': %d, "
                                  "'ensemble': 1, 'grid': null}}",
                                  tl_duration_for_anemoi(ctx, e->config->timestep), times, times);

    for (int t = 0; t < times; t++)
        json_array_append_new(tl_json_at(section, "timesteps.input_relative_date_indices"), json_integer(t));
    for (tl_role role = 0; role < TL_ROLES; role++)
        json_object_set(tl_json_at(section, "variable_types"), tl_role_names[role],
                        tl_export_names(ctx, e, role));
    json_object_set(tl_json_at(section, "variable_types"), "target", tl_export_names(ctx, e, TL_LOSS_TARGET));
    json_object_set_new(section, "data_indices",
                        json_pack("{sO sO}", "input", tl_export_places(ctx, e, TL_INPUT_VECTOR), "output",
                                  tl_export_places(ctx, e, TL_OUTPUT_VECTOR)));
    return section;
}

static json_t *dataset(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_cutout *grid = e->domain->layout.grid;
    const tl_dataset *first = grid->parts[grid->parts[TL_REGION].dataset ? TL_REGION : TL_GLOBE].dataset;
    json_t *section = tl_template(
        ctx,
        "{'shape': [%zu, %zu, 1, %zu], 'dtype': 'float32', 'variables': [], 'constant_fields': [], "
        "'data_request': {}, 'arguments': {'args': [], 'kwargs': {}}}",
        first->n_dates, e->count, grid->count);

    for (size_t i = 0; i < e->count; i++) {
        const char *name = e->variables[i]->name;
        json_array_append_new(tl_json_at(section, "variables"), json_string(name));
        if (json_is_true(tl_json_at(json_object_get(e->variables_metadata, name), "constant_in_time")))
            json_array_append_new(tl_json_at(section, "constant_fields"), json_string(name));
    }

    json_object_update(tl_json_at(section, "data_request"), tl_json_at(first->attributes, "data_request"));
    json_array_append(tl_json_at(section, "arguments.args"), e->dataset);
    json_object_set(section, "frequency", tl_json_at(e->anemoi_config, "data.frequency"));
    json_object_set(section, "variables_metadata", e->variables_metadata);
    return section;
}

json_t *tl_export_metadata(tl_ctx *ctx, const tl_exporter *e)
{
    const json_t *description = e->job->base->description;
    const char *id = tl_json_string(description, "run_id", "");
    json_t *metadata =
        tl_template(ctx,
                    "{'version': '2.0', 'task': 'forecaster', 'training': {'global_step': %d}, "
                    "'tlkit_version': '" TL_VERSION "', "
                    "'provenance_training': {'python': 'none', 'module_versions': {'anemoi.models': "
                    "'0.19.0'}, 'distribution_names': {}, 'git_versions': {}}}",
                    tl_json_int(description, "step", 0));

    json_object_update_new(metadata,
                           json_pack("{ss ss sO}", "run_id", id, "uuid", id, "config", e->anemoi_config));
    tl_json_put(metadata, "dataset." TL_DATA, json_incref(dataset(ctx, e)));
    tl_json_put(metadata, "data_indices." TL_DATA, data_indices(ctx, e));
    json_object_set_new(metadata, "metadata_inference",
                        json_pack("{ss s[s] ss sO}", "run_id", id, "dataset_names", TL_DATA, "task",
                                  "forecaster", TL_DATA, for_inference(ctx, e)));
    json_object_set(metadata, TL_EXPORTED_DATES, tl_ancestry_dates(ctx, e->job->base));
    return metadata;
}
