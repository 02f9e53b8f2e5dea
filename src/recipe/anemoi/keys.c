#include "recipe/anemoi/keys.h"

#include "base/lists.h"
#include "base/text.h"
#include "base/yaml.h"
#include "checkpoint/anemoi/rules.h"
#include "recipe/anemoi/translate.h"
#include "recipe/table.h"

#define SAME .relation = TL_KEY_SAME
#define CONVERTED .relation = TL_KEY_CONVERTED
#define DIFFERS .relation = TL_KEY_DIFFERS

// clang-format off
const tl_anemoi_key tl_anemoi_keys[] = {
    {"training.run_id", .hint = "continue a run with tl-train --resume ID"},
    {"training.fork_run_id", .hint = "start from a run with tl-fork --run-id ID"},
    {"system.input.warm_start hardware.*.warm_start training.load_weights_only", .hint = "start from a file with tl-warmstart CKPT"},
    {"training.transfer_learning", "train.learned_rows", .hint = "weights always move to a new graph"},
    {"system.output hardware.paths.output", "output", SAME},

    {"training.optimization.lr training.lr.rate", "train.lr", CONVERTED, "it is the whole job's: Anemoi's rate times the number of replicas"},
    {"dataloader.batch_size.training training.accum_grad_batches", "train.batch", CONVERTED,
     "it is the whole job's: Anemoi's batch size times accum_grad_batches and the number of replicas"},
    {"training.max_steps", "train.steps", SAME},
    {"training.max_epochs", "train.steps", CONVERTED, "tlkit counts steps, and has no epochs"},
    {"dataloader.limit_batches.training", "train.steps train.validate_every", .hint = "tlkit counts steps, and has no epochs"},
    {"training.optimization.lr_scheduler.t_initial training.lr.iterations", "train.cosine_steps", SAME},
    {"training.optimization.lr_scheduler.lr_min training.lr.min", "train.min_lr", SAME},
    {"training.optimization.lr_scheduler.warmup_t training.lr.warmup*", "train.warmup", SAME},
    {"training.optimi*.weight_decay", "train.weight_decay", SAME},
    {"training.optimi*.betas", "train.beta1 train.beta2", CONVERTED},
    {"training.optimizer.zero training.zero_optimizer", "parallel.shard_optimiser", SAME},
    {"training.optimization training.optimizer training.lr", .hint = "tlkit has AdamW and a cosine schedule, whose keys are under train"},
    {"training.gradient_clip", "train.clip train.clip_norm", .hint = "the first limits each element of the gradient, and the second its norm"},
    {"task.rollout.max* training.rollout.max", "train.rollout", SAME},
    {"task.rollout.start training.rollout.start", "train.rollout", SAME, "a rollout that grows begins at train.rollout_start"},
    {"task.rollout training.rollout", "train.rollout_every train.rollout_start", .hint = "it counts steps, and not epochs"},
    {"training.submodules_to_freeze", "train.freeze", CONVERTED},
    {"training.weight_averaging training.swa", "train.average", .hint = "it is the decay of a moving average"},
    {"training.deterministic", "train.deterministic", SAME},
    {"training.precision", "precision", CONVERTED, "tlkit has fp32 and bf16"},

    {"dataloader.training.start dataloader.training.end", "split.train", CONVERTED},
    {"dataloader.validation.start dataloader.validation.end", "split.validate", CONVERTED},
    {"dataloader.test", .hint = "score a model with tl-verify, and split.validate set to those dates"},
    {"dataloader.*.select", "variables.set", SAME},
    {"dataloader.*.drop", "variables.drop", SAME},
    {"dataloader.*.thinning", "domains.NAME.thinning", SAME},
    {"dataloader.*.min_distance_km", "domains.NAME.min_distance_km", SAME},
    {"dataloader.*.max_distance_km", "domains.NAME.max_distance_km", SAME},
    {"dataloader.dataset dataloader.training dataloader.validation system.input.*dataset* hardware.files.*dataset* hardware.paths.data",
     "global domains.NAME.dataset", .hint = "each takes a path, or a definition as open_dataset does"},
    {"data.forcing", "variables.forcing", SAME},
    {"data.diagnostic", "variables.diagnostic", SAME},
    {"data.processors.normalizer data.normalizer", "variables.normaliser.NAME variables.statistics", .hint = "a checkpoint's variables keep their normaliser"},
    {"data.processors data.imputer", "data.missing_inputs", .hint = "a checkpoint keeps its own imputers and post-processors"},
    {"task.timestep data.timestep", "model.timestep", SAME},
    {"task.multistep_input training.multistep_input", "model.input_times", SAME},

    {"system.input.graph hardware.files.graph", "graph.file", SAME},
    {"graph.nodes.*.global_resolution graph.nodes.*.resolution", "graph.mesh_level", SAME},
    {"graph.nodes.*.lam_resolution", "domains.NAME.mesh_level", SAME},
    {"graph.nodes.*.margin_radius_km", "domains.NAME.margin_km", SAME},
    {"graph.nodes.*.grid", "graph.mesh", SAME},
    {"graph.nodes.*.npz_file graph.nodes.*.grid_filename", "graph.mesh_file", SAME},
    {"graph.nodes.*.attributes graph.attributes.nodes", "loss.area_weights", DIFFERS},
    {"graph.edges.*.num_nearest_neighbours graph.edges.*.max_num_neighbours", "graph.encoder_neighbours graph.decoder_neighbours graph.encoder_reversed", DIFFERS},
    {"graph.edges.*.cutoff_factor", "graph.encoder_cutoff", SAME},
    {"graph.edges.*.scale_resolutions", "graph.lowest_level", .hint = "it is the coarsest of the levels"},
    {"graph.edges.*.attributes graph.attributes.edges", "edges.length_norm edges.direction_norm", DIFFERS},
    {"graph.overwrite", .hint = "a graph is built whenever the checkpoint's does not fit, unless graph.file is given"},

    {"model.num_channels model.*.num_channels", "model.channels", SAME},
    {"model.processor.num_layers", "model.layers", SAME},
    {"model.*.num_heads", "model.heads", SAME},
    {"model.*.mlp_hidden_ratio", "model.mlp_ratio", SAME},
    {"model.*trainable_parameters model.*.trainable_size", "model.learned_channels", SAME},
    {"model.processor._target_", "model.processor", DIFFERS},
    {"model.*coder*._target_", "model.mappers", DIFFERS},
    {"model.*.mlp_extra_layers", "model.gnn_extra_layers", SAME},
    {"model.*.edge_pre_mlp", "model.edge_pre_mlp", SAME},
    {"model.processor.window_size", "model.window", SAME},
    {"model.*.qk_norm", "model.qk_norm", SAME},
    {"model.*.mlp_implementation", "model.mlp", SAME},
    {"model.*layer_kernels", "model.activation model.norm", DIFFERS},
    {"model.bounding", .hint = "a checkpoint keeps its own"},
    {"model.output_mask dataloader.grid_indices", "graph.limited_area", DIFFERS},
    {"model.noise_injector", "ensemble.noise ensemble.noise_grid", .hint = "a checkpoint keeps the sizes of its noise"},
    {"model.condition_on_residual", "ensemble.reference_input", SAME},
    {"model.residual *.truncation*", "ensemble.truncation", .hint = "it names a grid, such as o32"},

    {"training.training_loss.alpha", "ensemble.alpha", SAME},
    {"training.training_loss.delta", "loss.delta", SAME},
    {"training.training_loss.losses training.training_loss.loss_weights", "loss.parts.NAME loss.weight", DIFFERS},
    {"data.target training.training_loss.*_variables", "loss.variables loss.targets", DIFFERS},
    {"training.scalers.*tendency", "loss.tendency", DIFFERS},
    {"training.scalers.nan_mask_weights", "loss.missing", DIFFERS},
    {"training.training_loss", "loss.function", DIFFERS},
    {"training.*.weight_frac_of_total", "domains.NAME.loss_share", SAME},
    {"training.scalers training.variable_loss_scaling training.pressure_level_scaler training.variable_groups", "loss.weights.NAME",
     .hint = "NAME is a variable, or a parameter such as q"},
    {"training.ensemble_size_per_device", "ensemble.members", CONVERTED, "it counts the members on all ranks"},

    {"diagnostics.check_val_every_n_epoch", "train.validate_every", CONVERTED, "it counts steps"},
    {"dataloader.limit_batches.validation dataloader.batch_size.validation", "train.validate_samples", CONVERTED, "it counts forecasts"},
    {"task.validation_rollout dataloader.validation_rollout", "train.validate_rollout", SAME},
    {"training.metrics training.validation_metrics", .hint = "each variable is scored"},
    {"diagnostics.checkpoint.*.num_models_saved", "train.keep_last", CONVERTED},
    {"diagnostics.checkpoint.every_n_minutes", "train.checkpoint_minutes", SAME},
    {"diagnostics.checkpoint", "train.checkpoint_every", CONVERTED, "it counts steps"},
    {"diagnostics.callbacks", "train.time_limit train.patience", DIFFERS},
    {"diagnostics.log.mlflow.tracking_uri", "mlflow.uri", SAME},
    {"diagnostics.log.mlflow.experiment_name", "mlflow.experiment", SAME},
    {"diagnostics.log.mlflow.run_name", "mlflow.run_name", SAME},
    {"diagnostics.log.mlflow.offline", "mlflow.live", CONVERTED, "tl-sync sends a run later"},
    {"diagnostics.log.mlflow.log_model", "mlflow.log_checkpoints", SAME},
    {"diagnostics.log.mlflow", "mlflow.uri", .hint = "a run is sent if it has a server, with Anemoi's token if there is one"},

    {"system.hardware.accelerator hardware.accelerator", "device", CONVERTED},
    {"system.hardware.num_gpus_per_model hardware.num_gpus_per_model", "parallel.shards", SAME},
    {"system.hardware.num_gpus_per_ensemble hardware.num_gpus_per_ensemble", "parallel.member_groups", CONVERTED, "it is that number over num_gpus_per_model"},
    {"system.hardware.num_* hardware.num_*", "train.lr train.batch", CONVERTED,
     "mpirun or srun starts one rank for each GPU, and their number changes neither the rate nor the batch"},
    {"model.*num_chunks model.*gradient_checkpointing model.*cpu_offload", "train.memory_limit", .hint = "tlkit plans the rest from it"},
    {"dataloader.num_workers", "data.threads", SAME},
    {0},
};
// clang-format on

/* Anemoi's sections and blocks that no recipe has. */
static const char own_sections[] =
    "dataloader diagnostics hardware system task datamodule config_validation hydra "
    "graph.nodes graph.attributes graph.post_processors graph.edges model.model model.encoder* "
    "model.decoder* model.processor.* data.frequency data.format data.resolution";

/* Whether one of the patterns fits the key, or a start of it that ends before a dot. */
static bool covers(tl_ctx *ctx, const char *patterns, const char *key)
{
    char *start = tl_format(ctx, "%s", key);
    while (!tl_rule_matches(start, patterns)) {
        char *dot = strrchr(start, '.');
        if (!dot)
            return false;
        *dot = '\0';
    }
    return true;
}

static const char *without_dataset(tl_ctx *ctx, const char *key)
{
    const char *level = strstr(key, ".datasets."),
               *rest = level ? strchr(level + strlen(".datasets."), '.') : NULL;
    return rest ? tl_format(ctx, "%.*s%s", (int)(level - key), key, rest) : key;
}

/* As a user would type it. */
static const char *typed_text(tl_ctx *ctx, const json_t *value)
{
    if (json_is_string(value))
        return json_string_value(value);
    if (!json_is_array(value))
        return tl_json_text(ctx, value, JSON_REAL_PRECISION(12));

    const char *items = "";
    for (size_t i = 0; i < TL_MIN(json_array_size(value), 100); i++)
        items = tl_format(ctx, "%s%s%s", items, i > 0 ? "," : "", typed_text(ctx, json_array_get(value, i)));
    return tl_format(ctx, "[%s]", items);
}

/* The recipe of the user's config with this one value changed. Without a config, or if that is of a release
 * which lacks the key, of a config that has little more than the value. */
static const json_t *translate_with(tl_ctx *ctx, const char *key, const json_t *value,
                                    const tl_anemoi_config *config)
{
    const char *parent = tl_format(ctx, "%.*s", (int)(tl_last_part(key) - key - 1), key);
    bool has_key = config && json_object_get(tl_json_at(config->tree, parent), tl_last_part(key));
    json_t *tree = tl_json_own(ctx, has_key ? json_deep_copy(config->tree) : json_object());
    if (!has_key) {
        const json_t *whole = config ? config->tree : NULL, *hardware = tl_json_at(whole, "system.hardware");
        if (!covers(ctx, "system hardware", key))
            json_object_set(tree, "hardware",
                            (json_t *)(hardware ? hardware : tl_json_at(whole, "hardware")));
        const json_t *class = tl_json_at(whole, "model.model");
        tl_json_put(tree, "model.model", class ? json_deep_copy(class) : json_object());
        key = without_dataset(ctx, key);
    }
    if (strstr(key, "ensemble"))
        tl_json_put(tree, "model.model._target_", json_string("AnemoiEnsModelEncProcDec"));
    if (strstr(key, "mlflow"))
        tl_json_put(tree, "diagnostics.log.mlflow.enabled", json_true());

    const char *text = typed_text(ctx, value);
    tl_json_put(tree, key, json_incref(tl_yaml_tree(ctx, text, strlen(text))));
    const tl_anemoi_config changed = {.path = config ? config->path : ".", .tree = tree};
    const json_t *datasets = has_key ? tl_translate_datasets(ctx, &changed, NULL) : NULL;
    const json_t *recipe = tl_translate(ctx, &changed, (tl_translate_options){.datasets = datasets});
    tl_recover(ctx);
    return recipe;
}

/* Such as "train.lr=0.004", or the bare keys where their values are not known. */
static const char *advice_of(tl_ctx *ctx, const tl_anemoi_key *row, const json_t *value, const json_t *recipe)
{
    tl_words keys = tl_split(ctx, row->ours, " ");
    const char *advice = "";
    for (size_t k = 0; k < keys.count; k++) {
        const json_t *ours = row->relation == TL_KEY_SAME ? value : json_object_get(recipe, keys.items[k]);
        const char *word =
            ours ? tl_shell_word(ctx, tl_format(ctx, "%s=%.300s", keys.items[k],
                                                tl_scrub(tl_format(ctx, "%s", typed_text(ctx, ours)))))
                 : keys.items[k];
        const char *joint = ours ? " " : " or ";
        advice = tl_format(ctx, "%s%s%s", advice, k > 0 ? joint : "", word);
    }
    return advice;
}

/* Whether a key under "training" may be a slip for one under "train", which the nearest key then mends. */
static bool is_near_own_key(const char *key)
{
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++)
        if (tl_after(setting->key, "train.") &&
            tl_edit_distance(tl_last_part(key), tl_last_part(setting->key)) <= 1)
            return true;
    return false;
}

const char *tl_anemoi_key_answer(tl_ctx *ctx, const char *key, const json_t *value,
                                 const tl_anemoi_config *config)
{
    enum { MAX_KEY = 300 };
    if (strlen(key) > MAX_KEY)
        return NULL;
    if (tl_equal(key, TL_IGNORE_KEY))
        return TL_IGNORE_KEY " counts only as an override after a config of Anemoi's; leave it out";

    const char *plain = tl_lower(ctx, without_dataset(ctx, key));
    const tl_anemoi_key *row = tl_anemoi_keys;
    while (row->theirs && !covers(ctx, row->theirs, plain))
        row++;

    bool is_theirs = covers(ctx, own_sections, plain) || (config && tl_json_at(config->tree, key)) ||
                     (tl_after(plain, "training.") && !is_near_own_key(plain));
    if (!row->theirs && !is_theirs)
        return NULL;
    if (!row->theirs)
        return tl_format(
            ctx,
            "'%s' is Anemoi's key, and tlkit has none for it; leave it out. tl-train --help lists all keys",
            key);
    if (!row->ours)
        return tl_format(ctx, "'%s' is Anemoi's key, and tlkit has none for it; %s", key, row->hint);

    const json_t *recipe = row->relation == TL_KEY_CONVERTED ? translate_with(ctx, key, value, config) : NULL;
    const char *advice = advice_of(ctx, row, value, recipe);
    return tl_format(ctx, "'%s' is Anemoi's key; write %s%s%s%s", key, advice, row->hint ? " (" : "",
                     row->hint ? row->hint : "", row->hint ? ")" : "");
}
