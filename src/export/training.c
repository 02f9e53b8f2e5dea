/* The sections of the config that say how to go on training, and the config as YAML. */
#include "base/text.h"
#include "export/parts.h"
#include "job/data_dates.h"

#include <stdlib.h>

static tl_period overlap(tl_period a, const tl_period *b)
{
    return b ? (tl_period){TL_MAX(a.first, b->first), TL_MIN(a.last, b->last)} : a;
}

static json_t *split(const tl_exporter *e, const tl_period *period)
{
    return json_pack("{s{s{s{sO sO} ss? ss?}}}", "datasets", TL_DATA, "dataset_config", "dataset", e->dataset,
                     "frequency", tl_json_at(e->anemoi_config, "data.frequency"), "start",
                     period ? tl_date_label(period->first).text : NULL, "end",
                     period ? tl_date_label(period->last).text : NULL);
}

/* A period is empty unless its first date is before its last. */
typedef struct {
    tl_period train, validate;
} splits;

static bool has_dates(tl_period period)
{
    return period.first < period.last;
}

static splits splits_of(tl_ctx *ctx, const tl_exporter *e)
{
    tl_period all = {INT64_MIN, INT64_MAX};
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_dataset *dataset = e->domain->layout.grid->parts[p].dataset;
        if (dataset && dataset->n_dates > 0)
            all = overlap(all, &(tl_period){dataset->dates[0], dataset->dates[dataset->n_dates - 1]});
    }

    /* A checkpoint without a record of its datasets does not know their dates. */
    if (all.first == INT64_MIN)
        return (splits){0};

    const tl_domain_recipe *domain = e->recipe->domains;
    const tl_period *given = domain->train ? domain->train : e->recipe->split.train,
                    *held_out = domain->validate ? domain->validate : e->recipe->split.validate;
    splits found = {.train = tl_data_dates_narrow(ctx, e->recipe, domain, overlap(all, given)),
                    .validate = held_out ? overlap(all, held_out) : (tl_period){0}};
    if (given || !has_dates(found.validate))
        return found;

    /* Anemoi's period has no hole, so it is the longer side of the validation's. */
    if (found.validate.first - found.train.first >= found.train.last - found.validate.last)
        found.train.last = TL_MIN(found.train.last, found.validate.first - 1);
    else
        found.train.first = TL_MAX(found.train.first, found.validate.last + 1);
    return found;
}

/* Anemoi takes a loss on whole fields over all samples of a device at once, and tlkit over each. The two
 * agree if Anemoi takes one sample at a time, and accumulates the gradients. */
static int samples_at_once(const tl_exporter *e)
{
    for (int i = 0; i < e->loss.n_parts; i++)
        if (e->loss.parts[i].kind->of_fields)
            return 1;
    return e->recipe->train.batch;
}

static json_t *dataloader(tl_ctx *ctx, const tl_exporter *e)
{
    enum { BATCHES_PER_WORKER = 100, MAX_WORKERS = 8 };
    splits periods = splits_of(ctx, e);
    bool trains = has_dates(periods.train), validates = has_dates(periods.validate);
    tl_check(ctx, trains || !e->training, "the datasets have no dates to train on; set split.train");

    /* Each worker takes an equal share of the samples. */
    int64_t samples = trains ? (periods.train.last - periods.train.first) / e->config->timestep : 0;
    int workers = (int)TL_MIN(1 + samples / BATCHES_PER_WORKER / e->recipe->train.batch, MAX_WORKERS);

    json_t *section = tl_template(ctx,
                                  "{'prefetch_factor': 2, 'pin_memory': true, 'read_group_size': "
                                  "'${system.hardware.num_gpus_per_model}', "
                                  "'num_workers': {'training': %d, 'validation': 1, 'test': 1}, "
                                  "'batch_size': {'training': %d, 'validation': 1, 'test': 1}, "
                                  "'limit_batches': {'training': null, 'validation': %s, 'test': null}}",
                                  workers, samples_at_once(e), validates ? "null" : "0");
    json_object_set_new(section, "training", split(e, trains ? &periods.train : NULL));
    json_object_set_new(section, "validation", split(e, validates ? &periods.validate : NULL));
    json_object_set_new(section, "test", split(e, NULL));
    return section;
}

/* Anemoi takes a field whose dataset states no period for an instantaneous one. */
static json_t *unstated_periods(const tl_exporter *e)
{
    json_t *names = json_array();
    for (size_t i = 0; i < e->count; i++) {
        const tl_field *field = tl_export_field(e, e->variables[i]);
        if (field && field->meaning.period !=
                         tl_meaning_of(json_object_get(e->variables_metadata, e->variables[i]->name)).period)
            json_array_append_new(names, json_string(e->variables[i]->name));
    }
    return names;
}

static void add_members(tl_ctx *ctx, const tl_exporter *e, json_t *section)
{
    tl_check(ctx, !e->training || e->recipe->ensemble.members > 1,
             "Anemoi trains an ensemble on several members; set ensemble.members");
    tl_check(ctx, !e->training || !e->config->noise.injected,
             "anemoi-training 0.17 cannot build a NoiseInjector from a config; export for inference, and "
             "train with tlkit");
    json_object_update_recursive(
        section,
        tl_template(ctx,
                    "{'ensemble_size_per_device': %d, 'method': {'_target_': "
                    "'anemoi.training.train.methods.EnsembleTraining'}, "
                    "'strategy': {'_target_': 'anemoi.training.distributed.strategy.DDPEnsGroupStrategy', "
                    "'num_gpus_per_ensemble': '${system.hardware.num_gpus_per_ensemble}'}}",
                    e->recipe->ensemble.members));
    json_object_set(tl_json_at(section, "validation_metrics.datasets"), TL_DATA,
                    tl_template(ctx, "{'fcrps': {'_target_': 'anemoi.training.losses.CRPS', 'alpha': 1.0, "
                                     "'scalers': ['node_weights', 'time_steps'], 'ignore_nans': true}}"));
}

static json_t *optimisation(tl_ctx *ctx, const tl_recipe *r, int steps)
{
    bool has_own_warmup = r->train.steps > 0 && r->train.warmup >= 0;
    int warmup = has_own_warmup ? r->train.warmup : TL_MIN(steps / 10, 1000);
    return tl_template(
        ctx,
        "{'lr': %.17e, "
        "'optimizer': {'_target_': 'torch.optim.AdamW', 'betas': [%.17e, %.17e], 'weight_decay': %.17e}, "
        "'lr_scheduler': {'_target_': 'timm.scheduler.CosineLRScheduler', 'lr_min': %.17e, "
        "'t_initial': '${training.max_steps}', 'warmup_t': %d, 't_in_epochs': false}, "
        "'pl_lr_scheduler': {'interval': 'step'}}",
        r->train.lr, r->train.beta1, r->train.beta2, r->train.weight_decay, r->train.min_lr, warmup);
}

static json_t *training(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_recipe *r = e->recipe;
    /* A run that only transfers has no schedule. */
    int steps = r->train.steps > 0 ? r->train.steps : 1000;
    /* anemoi-inference takes this precision too, and tl-forecast does not inherit a run's. */
    const char *precision = e->training ? r->precision : e->job->recipe->precision;

    json_t *section = tl_template(
        ctx,
        "{'run_id': null, 'fork_run_id': null, 'load_weights_only': false, 'transfer_learning': false, "
        "'update_ds_stats_on_ckpt_load': {'states': false, 'tendencies': true}, "
        "'precision': '%s', 'max_steps': %d, 'max_epochs': null, 'accum_grad_batches': %d, "
        "'gradient_clip': {'val': %.17e, 'algorithm': 'value'}, 'submodules_to_freeze': [], "
        "'deterministic': false, 'num_sanity_val_steps': 0, 'loss_gradient_scaling': false, "
        "'method': {'_target_': 'anemoi.training.train.methods.SingleTraining'}, "
        "'strategy': {'_target_': 'anemoi.training.distributed.strategy.DDPGroupStrategy', "
        "'num_gpus_per_model': '${system.hardware.num_gpus_per_model}', "
        "'read_group_size': '${dataloader.read_group_size}'}, "
        "'metrics': {'datasets': {'data': []}}, 'validation_metrics': {'datasets': {'data': {'mse': "
        "{'_target_': 'anemoi.training.losses.MSELoss', 'scalers': ['node_weights', 'time_steps'], "
        "'ignore_nans': true}}}}}",
        tl_equal(precision, "bf16") ? "bf16-mixed" : "32", steps, r->train.batch / samples_at_once(e),
        r->train.clip);
    json_object_set(section, "optimization", optimisation(ctx, r, steps));
    tl_json_put(section, "check_variables_compatibility.ignore_processing_period", unstated_periods(e));

    if (tl_model_is_ensemble(e->config))
        add_members(ctx, e, section);
    tl_export_loss(ctx, e, section);
    return section;
}

void tl_export_training_config(tl_ctx *ctx, const tl_exporter *e)
{
    tl_check(ctx, !e->training || !tl_export_has_truncated_state(e->config),
             "the model reads its truncated reference field, which anemoi-training 0.17 cannot; export for "
             "inference, or first fine-tune with ensemble.reference_input=false");

    json_object_set(e->anemoi_config, "dataloader", dataloader(ctx, e));
    json_object_set(e->anemoi_config, "training", training(ctx, e));
    json_object_set(
        e->anemoi_config, "system",
        tl_template(ctx, "{'hardware': {'accelerator': 'auto', 'num_nodes': 1, "
                         "'num_gpus_per_node': 1, 'num_gpus_per_model': 1, 'num_gpus_per_ensemble': 1}}"));
}

/* A key goes without quotes only if YAML 1.1 reads it as the same text, or if it stands for a number. */
static const char *key_text(tl_ctx *ctx, const char *key)
{
    bool word = strlen(key) > 1 && strspn(key, "abcdefghijklmnopqrstuvwxyz_") == strlen(key) &&
                !tl_among(key, "yes no on off true false null");
    return word || tl_is_number_key(key) ? key : tl_json_text(ctx, tl_json_own(ctx, json_string(key)), 0);
}

/* What follows a key or a dash. Scalars and lists of them are written as JSON, which OmegaConf reads. */
static void put_value(tl_ctx *ctx, FILE *out, const json_t *value, int indent)
{
    if (json_object_size(value) == 0 && !json_is_object(json_array_get(value, 0))) {
        fprintf(out, " %s\n", tl_json_text(ctx, value, JSON_REAL_PRECISION(15)));
        return;
    }
    fputc('\n', out);
    for (size_t i = 0; i < json_array_size(value); i++) {
        fprintf(out, "%*s-", indent, "");
        put_value(ctx, out, json_array_get(value, i), indent + 2);
    }
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        fprintf(out, "%*s%s:", indent, "", key_text(ctx, key));
        put_value(ctx, out, member, indent + 2);
    }
}

const char *tl_export_yaml(tl_ctx *ctx, const tl_exporter *e)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort(); /* out of memory */
    fputs("# Written by tl-export. The model and the graph must stay as they are.\n"
          "defaults:\n  - diagnostics: evaluation\n  - system: example\n  - _self_\n"
          "config_validation: true\n"
          "diagnostics:\n  plot: {callbacks: []}\n  log: {mlflow: {enabled: false, tracking_uri: null}}",
          out);

    /* The dataset stands once, and the splits refer to it. */
    json_t *anemoi_config = tl_json_own(ctx, json_deep_copy(e->anemoi_config)),
           *loader = tl_json_at(anemoi_config, "dataloader");
    json_object_set(loader, "dataset", e->dataset);
    static const char *const sections[] = {"training", "validation", "test"};
    for (size_t i = 0; i < TL_COUNT(sections); i++)
        json_object_set_new(tl_json_at(json_object_get(loader, sections[i]), "datasets.data.dataset_config"),
                            "dataset", json_string("${dataloader.dataset}"));
    put_value(ctx, out, anemoi_config, 0);
    fclose(out);
    return tl_own(ctx, text, free);
}
