#include "export/export.h"

#include "base/seal.h"
#include "base/text.h"
#include "export/earlier.h"
#include "export/parts.h"
#include "job/locate.h"
#include "job/loss.h"
#include "job/record.h"
#include "recipe/datasets.h"
#include "recipe/input_files.h"

#include <errno.h>
#include <unistd.h>

enum { MAX_FILES = 4 };

typedef struct {
    tl_draft *drafts[MAX_FILES]; /* the output itself is the last */
    size_t count;
    json_t *summary;
} outcome;

static void add_file(outcome *o, const char *key, tl_draft *draft)
{
    o->drafts[o->count++] = draft;
    json_object_set_new(o->summary, key, json_string(draft->path));
}

static tl_draft *save(tl_ctx *ctx, const char *path, tl_object *root)
{
    tl_torch_writer *archive = tl_torch_writer_new(ctx, path);
    tl_torch_save(ctx, archive, root);
    return tl_torch_writer_write(ctx, archive);
}

static void export_graph(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings,
                         tl_export_request request, outcome *o)
{
    const json_t *stored = tl_json_at(checkpoint->description, "recipe");
    if (json_object_size(settings) > 0)
        tl_fail_usage(
            ctx,
            "a graph is exported as it is; leave out the settings, or first build another with tl-graph");
    if (checkpoint->n_graphs > 1 && !request.domain)
        tl_fail_usage(ctx, "there are several domains, such as %s and %s; choose one with --domain",
                      checkpoint->graphs[0].domain, checkpoint->graphs[1].domain);

    const tl_recipe *recipe =
        tl_recipe_new(ctx, request.domain ? tl_domain_choose(ctx, settings, stored, request.domain) : NULL,
                      stored, TL_OF_MODEL);
    tl_overwrite_check(ctx, request.overwrite, request.output, tl_earlier_archive("a graph"));
    if (!tl_ok(ctx))
        return;

    const tl_graph *graph = &checkpoint->graphs[tl_layout_nearest_graph(checkpoint, request.domain, NULL)];
    tl_hetero_origin origin = {.recipe = recipe,
                               .cannot_rebuild =
                                   tl_json_at(checkpoint->description, "cannot_rebuild") != NULL,
                               .model = checkpoint->config};
    const tl_hetero *hetero = tl_hetero_new(ctx, graph, origin);
    add_file(o, "output", save(ctx, request.output, hetero->object));
    json_object_set_new(o->summary, "points", json_integer((json_int_t)graph->points.count));
}

static tl_hetero *hetero_of(tl_ctx *ctx, const tl_exporter *e, const tl_graph *graph)
{
    tl_hetero_origin origin = {
        .recipe = e->job->recipe, .cannot_rebuild = e->domain->layout.cannot_rebuild, .model = e->config};
    return tl_hetero_new(ctx, graph, origin);
}

static void export_inference(tl_ctx *ctx, const tl_exporter *e, const char *output, outcome *o)
{
    tl_torch_writer *archive = tl_torch_writer_new(ctx, output);
    tl_torch_save(ctx, archive, tl_export_interface(ctx, e));

    json_t *metadata = tl_export_metadata(ctx, e);
    json_object_set(metadata, "supporting_arrays_paths", tl_export_arrays(ctx, e, archive));
    const char *text = tl_json_text(ctx, metadata, 0);
    tl_torch_writer_add(ctx, archive, TL_TORCH_FOLDER "/anemoi-metadata/anemoi.json",
                        (tl_content){strlen(text), NULL, text});
    add_file(o, "output", tl_torch_writer_write(ctx, archive));
}

/* The files beside a checkpoint for anemoi-training. */
typedef struct {
    const char *graph, *anemoi_config;
    const char *yaml; /* the config's text */
} companions;

/* Puts their paths into the exporter's config. */
static companions name_companions(tl_ctx *ctx, const tl_exporter *e, const char *output)
{
    const char *graph = tl_format(ctx, "%s-graph.pt", e->stem), *name = tl_format(ctx, "%s-anemoi", e->stem);
    json_t *files =
        tl_json_own(ctx, json_pack("{s{sn ss ss} s{ss}}", "input", "dataset", "graph", graph, "warm_start",
                                   tl_path_absolute(ctx, NULL, output), "output", "root", name));
    if (!tl_require(ctx, files && !strstr(name, "${"),
                    "Anemoi's config cannot hold the path %s; use one in UTF-8 and without '${'", output))
        return (companions){0};
    json_object_update(tl_json_at(e->anemoi_config, "system"), files);
    return (companions){graph, tl_format(ctx, "%s.yaml", name), tl_export_yaml(ctx, e)};
}

static void check_model_outputs(tl_ctx *ctx, const tl_exporter *e, tl_export_request request,
                                companions beside)
{
    tl_recipe_protect_inputs(ctx, request.overwrite, e->job->recipe);
    tl_overwrite_check(ctx, request.overwrite, request.output, tl_earlier_archive("a checkpoint"));
    if (e->cutout_file)
        tl_overwrite_check(ctx, request.overwrite, e->cutout_file, tl_earlier_archive("a cutout"));
    if (e->training) {
        tl_overwrite_check(ctx, request.overwrite, beside.graph, tl_earlier_archive("a graph"));
        tl_overwrite_check(ctx, request.overwrite, beside.anemoi_config, tl_earlier_config(beside.yaml));
    }
}

static void export_training(tl_ctx *ctx, const tl_exporter *e, const char *output, companions beside,
                            outcome *o)
{
    /* An object is pickled once, so the graph's file has its own. */
    add_file(o, "graph", save(ctx, beside.graph, hetero_of(ctx, e, &e->hetero->graph)->object));

    tl_draft *anemoi_config = tl_draft_open(ctx, beside.anemoi_config);
    tl_draft_write(ctx, anemoi_config, beside.yaml, strlen(beside.yaml));
    tl_seal_add(ctx, anemoi_config, TL_SEAL_YAML, TL_EXPORT_COMMAND);
    add_file(o, "config", anemoi_config);

    tl_object *root = tl_export_lightning(ctx, e, tl_export_interface(ctx, e));
    size_t moments = tl_object_get(tl_object_get(root, "optimizer_states")->items[0], "state")->count / 2;
    add_file(o, "output", save(ctx, output, root));
    json_object_update_new(o->summary,
                           json_pack("{sI ss}", "tensors_with_moments", (json_int_t)moments, "command",
                                     tl_format(ctx, "anemoi-training train --config-path %s --config-name %s",
                                               tl_shell_word(ctx, tl_path_parent(ctx, anemoi_config->path)),
                                               tl_shell_word(ctx, tl_path_name(ctx, anemoi_config->path)))));

    const tl_recipe *r = e->recipe;
    if (json_array_size(r->train.freeze) > 0 || json_object_size(r->train.lr_factors) > 0 ||
        r->train.lora_rank > 0 || r->train.average > 0 || r->train.teacher > 0)
        tl_note(ctx, "warning     Anemoi will train every tensor at one rate, without frozen ones, adapters, "
                     "a teacher or an average");
}

static const char *stem_of(tl_ctx *ctx, const char *output)
{
    char *stem = tl_path_absolute(ctx, NULL, output), *dot = strrchr(stem, '.');
    if (dot && dot > strrchr(stem, '/') + 1)
        *dot = '\0';
    return stem;
}

/* A loss that cannot be made does not stop an export for inference. */
static void design_loss(tl_ctx *ctx, const json_t *settings, tl_exporter *e)
{
    tl_recipe recipe = *e->recipe;
    tl_model_config config = *e->config;
    const tl_part *parts = e->domain->layout.grid->parts;
    const tl_dataset *datasets[] = {parts[TL_GLOBE].dataset, parts[TL_REGION].dataset};
    tl_loss_request request = {.recipe = &recipe,
                               .settings = settings,
                               .of_ensemble = tl_model_is_ensemble(e->config),
                               .datasets = datasets,
                               .n_datasets = TL_COUNT(datasets)};
    if (!tl_ok(ctx))
        return;

    tl_job_loss_design(ctx, &request, &config);
    if (e->training && tl_ok(ctx))
        tl_export_error_scales(ctx, e, &config.loss);
    e->loss = config.loss;
    e->loss_terms = tl_job_loss_on(ctx, &e->loss, &e->domain->layout);
    if (!tl_ok(ctx) && !e->training) {
        tl_recover(ctx);
        e->loss = (tl_loss_config){0};
    }
}

/* Anemoi trains a model with noise only as an ensemble. */
static void choose_loss(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings, tl_exporter *e)
{
    const tl_loss_kind *kind =
        tl_job_loss_choose(e->recipe, checkpoint->config, tl_model_is_ensemble(e->config));
    if (e->training)
        tl_job_loss_check_given(ctx, e->recipe, settings, kind);

    if (tl_equal(e->recipe->loss.function, "auto"))
        e->cannot_train = tl_json_string(checkpoint->description, "cannot_train", NULL);
    tl_check(ctx, !e->training || !e->cannot_train,
             "%s: %s, which tlkit cannot write; set loss.function=%s to go on with that loss",
             checkpoint->path, e->cannot_train, kind->kind.name);
    design_loss(ctx, settings, e);
}

/* The datasets are read if they are there, or if the user says anything that only they can answer. */
static bool reads_datasets(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        bool is_of_data = tl_datasets_key_length(key) > 0 || tl_after(key, "graph.") ||
                          tl_after(key, "data.units.") ||
                          tl_among(key, "data.search variables.add variables.set") ||
                          (tl_after(key, "domains.") && !tl_among(tl_last_part(key), "train validate"));
        if (is_of_data && !json_equal(value, json_object_get(stored, key)))
            return true;
    }

    const tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, TL_OF_MODEL);
    const char *domain = recipe ? recipe->domains->name : NULL;
    const json_t *global = json_object_get(stored, "global");
    if (!domain)
        return tl_locate_finds(ctx, global, NULL);
    return (!global || tl_locate_finds(ctx, global, NULL)) &&
           tl_locate_finds(ctx, json_object_get(stored, tl_domain_dataset_key(ctx, domain)), NULL);
}

/* Its job is NULL after an error. */
static tl_exporter new_exporter(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings,
                                tl_export_request request)
{
    const json_t *stored = tl_json_at(checkpoint->description, "recipe");
    if (request.domain)
        settings = tl_domain_choose(ctx, settings, stored, request.domain);

    /* Nothing is computed, and the file does not depend on the machine that writes it. */
    json_t *on_cpu = tl_json_own(ctx, json_pack("{ss}", "device", "cpu"));
    json_object_update_missing(on_cpu, (json_t *)settings);
    bool has_datasets = reads_datasets(ctx, settings, stored);
    const tl_job *job = has_datasets ? tl_job_new(ctx, TL_FORECAST, checkpoint, on_cpu, 0)
                                     : tl_job_on_record(ctx, checkpoint, on_cpu);
    const tl_recipe *recipe = job ? tl_recipe_new(ctx, settings, stored, TL_OF_MODEL | TL_OF_RUN) : NULL;
    if (!recipe)
        return (tl_exporter){0};

    const tl_domain *domain = job->domains;
    tl_exporter e = {.job = job,
                     .domain = domain,
                     .config = job->network->config,
                     .recipe = recipe,
                     .training = request.kind == TL_FOR_TRAINING,
                     .stem = stem_of(ctx, request.output)};
    e.record = has_datasets ? tl_job_record(ctx, job, domain) : domain->layout.graph->data;
    e.hetero = hetero_of(ctx, &e, domain->layout.graph);
    e.weights = tl_transfer_source_new(ctx, checkpoint, domain->model, domain->layout.origin);
    choose_loss(ctx, checkpoint, settings, &e);
    return e;
}

static void export_model(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings,
                         tl_export_request request, outcome *o)
{
    tl_exporter e = new_exporter(ctx, checkpoint, settings, request);
    if (!e.job)
        return;

    tl_export_variables(ctx, &e);
    tl_export_dataset(ctx, &e);
    tl_export_config(ctx, &e);
    if (!tl_ok(ctx))
        return;

    companions beside = e.training ? name_companions(ctx, &e, request.output) : (companions){0};
    check_model_outputs(ctx, &e, request, beside);
    if (!tl_ok(ctx))
        return;

    if (e.cutout_file)
        add_file(o, "cutout", tl_export_cutout(ctx, &e));
    if (beside.yaml)
        export_training(ctx, &e, request.output, beside, o);
    else
        export_inference(ctx, &e, request.output, o);
    json_object_update_new(o->summary,
                           json_pack("{sI sI}", "points", (json_int_t)e.domain->layout.grid->count,
                                     "parameters", (json_int_t)tl_network_size(e.job->network)));
}

/* An export has less in it than the checkpoint, and never replaces one. */
static void check_name(tl_ctx *ctx, const char *output)
{
    if (tl_path_is_folder(output))
        tl_fail_usage(ctx, "--output %s is a folder; give a file, such as model.ckpt", output);
    if (tl_equal(tl_last_part(output), "safetensors"))
        tl_fail_usage(
            ctx, "--output %s is named like tlkit's own checkpoints; give a name such as model.ckpt", output);
    tl_check(ctx, access(tl_path_parent(ctx, output), W_OK) == 0, "cannot write %s: %s", output,
             strerror(errno));
}

json_t *tl_export(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings,
                  tl_export_request request)
{
    static const char *const kinds[] = {[TL_FOR_INFERENCE] = "inference checkpoint",
                                        [TL_FOR_TRAINING] = "training checkpoint",
                                        [TL_FOR_GRAPH] = "graph"};
    if (!tl_ok(ctx))
        return NULL;
    check_name(ctx, request.output);
    tl_overwrite_add_input(ctx, request.overwrite, checkpoint->path);

    outcome o = {.summary = tl_json_own(ctx, json_pack("{ss}", "kind", kinds[request.kind]))};
    tl_scope scope = tl_scope_open(ctx);
    if (request.kind == TL_FOR_GRAPH)
        export_graph(ctx, checkpoint, settings, request, &o);
    else
        export_model(ctx, checkpoint, settings, request, &o);

    if (tl_ok(ctx) && !tl_overwrite_asked(request.overwrite))
        tl_earlier_spare_base(ctx, checkpoint, o.drafts[o.count - 1]);
    tl_draft_publish_all(ctx, o.drafts, o.count);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? o.summary : NULL;
}
