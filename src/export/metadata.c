/* The metadata of a checkpoint, by which anemoi-inference gathers inputs and names outputs. */
#include "checkpoint/anemoi/dates.h"
#include "export/parts.h"
#include "runs/ancestry.h"

json_t *tl_export_indices(tl_ctx *ctx, const tl_exporter *e, tl_role among_all_but, tl_role role, bool with)
{
    json_t *list = tl_json_own(ctx, json_array());
    json_int_t place = 0;
    for (size_t i = 0; i < e->count; i++) {
        if (e->variables[i]->role == among_all_but)
            continue;
        if ((e->variables[i]->role == role) == with)
            json_array_append_new(list, json_integer(place));
        place++;
    }
    return list;
}

/* Of inputs or outputs, which lack one role: as places in the dataset, or in the model's own vector. */
static json_t *index_lists(tl_ctx *ctx, const tl_exporter *e, tl_role lacking, bool in_model)
{
    tl_role without = in_model ? lacking : TL_ROLES;
    json_t *lists = json_pack("{sO s[] sO}", "full", tl_export_indices(ctx, e, without, lacking, false),
                              "target", "name_to_index", tl_export_places(ctx, e, without));
    for (tl_role role = 0; role < TL_ROLES; role++)
        json_object_set(lists, tl_role_names[role], tl_export_indices(ctx, e, without, role, true));
    return lists;
}

static json_t *data_indices(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *indices = json_object();
    for (int in_model = 0; in_model < 2; in_model++)
        json_object_set_new(indices, in_model ? "model" : "data",
                            json_pack("{so so}", "input", index_lists(ctx, e, TL_DIAGNOSTIC, in_model),
                                      "output", index_lists(ctx, e, TL_FORCING, in_model)));
    return indices;
}

static json_t *for_inference(tl_ctx *ctx, const tl_exporter *e)
{
    int times = e->config->input_times;
    json_t *section = tl_template(ctx,
                                  "{'variable_types': {'target': []}, 'timesteps': {'timestep': '%s', "
                                  "'input_relative_date_indices': [], "
                                  "'output_relative_date_indices': [%d]}, 'shapes': {'input_timesteps': %d, "
                                  "'ensemble': 1, 'grid': null}}",
                                  tl_export_duration(ctx, e->config->timestep), times, times);
    for (int t = 0; t < times; t++)
        json_array_append_new(tl_json_at(section, "timesteps.input_relative_date_indices"), json_integer(t));
    for (tl_role role = 0; role < TL_ROLES; role++)
        json_object_set(tl_json_at(section, "variable_types"), tl_role_names[role],
                        tl_export_names(ctx, e, role));
    json_object_set_new(section, "data_indices",
                        json_pack("{sO sO}", "input", tl_export_places(ctx, e, TL_DIAGNOSTIC), "output",
                                  tl_export_places(ctx, e, TL_FORCING)));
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
    json_object_update_new(metadata, json_pack("{ss ss sO s{sO} s{so} s{ss s[s] ss sO}}", "run_id", id,
                                               "uuid", id, "config", e->anemoi_config, "dataset", TL_DATA,
                                               dataset(ctx, e), "data_indices", TL_DATA, data_indices(ctx, e),
                                               "metadata_inference", "run_id", id, "dataset_names", TL_DATA,
                                               "task", "forecaster", TL_DATA, for_inference(ctx, e)));
    json_object_set(metadata, TL_EXPORTED_DATES, tl_ancestry_dates(ctx, e->job->base));
    return metadata;
}
