#include "recipe/table.h"

#include "base/text.h"
#include "graph/graph.h"

#include <pthread.h>

#define KEY(field) #field, offsetof(tl_recipe, field)
#define DOMAIN(field) "domains.*." #field, offsetof(tl_domain_recipe, field)
#define MAP(field) #field ".*", offsetof(tl_recipe, field)
/* Stands for the options of the model and the parameters of the losses whose keys are in this group. */
#define FROM_TABLES(group) .key = #group "."

enum {
    DATA = TL_OF_MODEL | TL_FIXED,
    GRAPH = DATA | TL_SHAPES_GRAPH | TL_OF_GRAPHS,
    SCRATCH = TL_OF_START | TL_FROM_SCRATCH | TL_OF_GRAPHS,
    EDIT = TL_OF_START | TL_FIXED | TL_OF_GRAPHS,
    TRAINING = TL_OF_RUN | TL_FIXED,
    GRIDS = DATA | TL_OF_GRAPHS,
    /* These may change on resuming, since the checksums of the dates tell whether the data does. */
    CHECKS = TL_OF_MODEL | TL_OF_GRAPHS,
    RUN_CHECKS = TL_OF_RUN | TL_OF_GRAPHS,
    FORECASTS = TRAINING | TL_OF_GRAPHS,
    RADAR = DATA | TL_OF_NOWCASTS | TL_OF_PLACE,
    NOWCASTS = TRAINING | TL_OF_NOWCASTS,
    VAE = DATA | TL_OF_NOWCASTS | TL_SHAPES_VAE,
    DENOISER = DATA | TL_OF_NOWCASTS | TL_SHAPES_DENOISER,
    ALIGNER = DATA | TL_OF_NOWCASTS | TL_SHAPES_ALIGNER,
    SCALE = DATA | TL_OF_NOWCASTS,
};

// clang-format off
static const tl_setting listed[] = {
    {KEY(global), TL_PATH, TL_OF_MODEL | TL_OF_GRAPHS, NULL, 0, 0, "the global dataset"},
    {DOMAIN(dataset), TL_PATH, TL_OF_MODEL, NULL, 0, 0, "the regional dataset, or a network's radar files"},
    {DOMAIN(thinning), TL_INT, GRIDS, "1", 1, 1000, "keep every n-th row and column"},
    {DOMAIN(mesh_level), TL_INT, GRAPH, "auto", 0, TL_MAX_LEVEL, "mesh level over the region"},
    {DOMAIN(margin_km), TL_REAL, GRAPH, "auto", 0, 20000, "how far the fine mesh reaches from a regional point"},
    {DOMAIN(loss_share), TL_REAL, GRIDS, "0.25", 0, 1, "the region's share of the loss"},
    {DOMAIN(min_distance_km), TL_REAL, GRIDS, "0", -1, 2000, "also cut out global points this close; may be auto"},
    {DOMAIN(may_lack), TL_NAMES, GRIDS | TL_OF_PLACE, NULL, 0, 0, "variables that are masked if the dataset lacks them"},
    {"domains.*.units.*", offsetof(tl_domain_recipe, units), TL_TEXT_MAP, CHECKS | TL_OF_PLACE, NULL, 0, 0, "of a variable in the dataset, such as knot; or a factor to the model's, such as x1000"},
    {DOMAIN(accumulated_over), TL_DURATION, CHECKS | TL_OF_PLACE, NULL, 0, 0, "period of the dataset's accumulations, whatever it says"},
    {DOMAIN(weight), TL_REAL, TRAINING | TL_OF_PLACE, "auto", 1e-9, 1e9, "its share of the batches; by default its samples"},
    {DOMAIN(train), TL_PERIOD, TRAINING | TL_OF_PLACE, NULL, 0, 0, "in place of split.train"},
    {DOMAIN(validate), TL_PERIOD, TRAINING | TL_OF_PLACE, NULL, 0, 0, "in place of split.validate"},
    {DOMAIN(variable), TL_TEXT, RADAR, NULL, 0, 0, "of radar files that have several"},
    {DOMAIN(zr_a), TL_REAL, RADAR, "auto", 1, 1e4, "of Z = a R^b; by default the file's, or 200"},
    {DOMAIN(zr_b), TL_REAL, RADAR, "auto", 0.5, 5, "likewise, or 1.6"},
    {DOMAIN(pixel_km), TL_REAL, RADAR, "auto", 1e-3, 1000, "of radar files that do not say"},
    {DOMAIN(summed_over), TL_DURATION, RADAR, NULL, 0, 0, "the period of radar sums whose files do not say"},
    {KEY(graph.file), TL_PATH, EDIT, NULL, 0, 0, "use this saved graph"},
    {KEY(graph.mesh), TL_TEXT, GRAPH, "icosahedron", 0, 0, "or base; or, for a transformer, a grid such as o96"},
    {KEY(graph.mesh_level), TL_INT, GRAPH, "auto", 0, 9, "mesh level over the globe"},
    {KEY(graph.lowest_level), TL_INT, GRAPH, "auto", 0, 9, "level of the longest processor edges"},
    {KEY(graph.encoder_neighbours), TL_INT, GRAPH, "12", 1, TL_MAX_DEGREE, "points that feed a mesh node"},
    {KEY(graph.encoder_cutoff), TL_REAL, GRAPH, "0", 0, 1000, "their reach in mesh spacings; 0 for any"},
    {KEY(graph.decoder_neighbours), TL_INT, GRAPH, "3", 1, TL_MAX_DEGREE, "mesh nodes that feed a point"},
    {FROM_TABLES(model)},
    {KEY(variables.set), TL_NAMES, EDIT, NULL, 0, 0, "exactly these, such as [MLPP-47, tcc]"},
    {KEY(variables.add), TL_NAMES, EDIT, NULL, 0, 0, "names or patterns such as w_*"},
    {KEY(variables.drop), TL_NAMES, EDIT, NULL, 0, 0, "names or patterns such as *_600"},
    {MAP(variables.rename), TL_TEXT_MAP, EDIT, NULL, 0, 0, "a variable's new name"},
    {KEY(variables.forcing), TL_NAMES, EDIT, "auto", 0, 0, "inputs that are not forecast"},
    {KEY(variables.prognostic), TL_NAMES, EDIT, "auto", 0, 0, "inputs that are forecast"},
    {KEY(variables.diagnostic), TL_NAMES, EDIT, "auto", 0, 0, "outputs that are not inputs"},
    {KEY(loss.function), TL_CHOICE, FORECASTS, "auto", 0, 0, "auto is the base's own loss, else mse, or crps for an ensemble"},
    {FROM_TABLES(loss)},
    {MAP(loss.weights), TL_REAL_MAP, FORECASTS, NULL, 0, 1e9, "weight of a variable, or of a parameter's levels"},
    {KEY(ensemble.members), TL_INT, GRIDS, "1", 1, 64, "of a training sample; over 1 makes the model an ensemble, trained on the CRPS"},
    {FROM_TABLES(ensemble)},
    {KEY(ensemble.truncation), TL_TEXT, EDIT, NULL, 0, 0, "the grid of the reference field, such as o32, or off"},
    {KEY(nowcast.part), TL_CHOICE, NOWCASTS, "auto vae denoiser alignment", 0, 0, "what a nowcaster's run trains; auto is the vae from scratch, else the denoiser"},
    {KEY(nowcast.constraint), TL_CHOICE, NOWCASTS, "intensity energy", 0, 0, "what the alignment network learns"},
    {KEY(nowcast.context), TL_INT, DENOISER, "7", 1, 64, "frames that a nowcast starts from"},
    {KEY(nowcast.frames), TL_INT, DENOISER | ALIGNER, "6", 1, 64, "frames that it makes"},
    {KEY(nowcast.crop), TL_INT, DENOISER | ALIGNER, "128", 8, 2048, "pixels along the side of a sample"},
    {KEY(nowcast.timestep), TL_DURATION, SCALE, NULL, 0, 0, "between frames, such as 10m; by default the data's"},
    {KEY(nowcast.pixel_km), TL_REAL, SCALE, "auto", 1e-3, 1000, "finer data is pooled to it; by default the coarsest data's"},
    {KEY(nowcast.predicts), TL_CHOICE, DENOISER, "noise velocity", 0, 0, "what the denoiser gives; velocity learns faster"},
    {KEY(nowcast.normalise_latents), TL_BOOL, DENOISER | ALIGNER, "true", 0, 0, "shift and scale them before diffusion"},
    {KEY(nowcast.augment), TL_BOOL, NOWCASTS, "true", 0, 0, "turn and mirror the samples"},
    {KEY(nowcast.guidance), TL_REAL, TL_OF_MODEL | TL_OF_NOWCASTS, "50", 0, 1e9, "the strength of alignment in nowcasts"},
    {KEY(vae.widths), TL_NAMES, VAE, "128,256,512,512", 0, 0, "channels of each level; all but the last halve the frame"},
    {KEY(vae.blocks), TL_INT, VAE, "2", 1, 16, "residual blocks of an encoder's level"},
    {KEY(vae.latent_channels), TL_INT, VAE, "64", 1, 1024, "of a latent cell"},
    {KEY(vae.groups), TL_INT, VAE, "32", 1, 1024, "of its norms"},
    {KEY(vae.discriminator_channels), TL_INT, VAE, "64", 1, 1024, "of the discriminator's first layer"},
    {KEY(vae.loss), TL_CHOICE, NOWCASTS, "l1 l2", 0, 0, "on pixels"},
    {KEY(vae.kl_weight), TL_REAL, NOWCASTS, "1e-6", 0, 1e6, "against the sum over pixels"},
    {KEY(vae.adversarial_start), TL_INT, NOWCASTS, "50000", 0, 1e9, "steps before the discriminator joins"},
    {KEY(vae.adversarial_weight), TL_REAL, NOWCASTS, "0.5", 0, 1e6, "on the ratio of the two gradients; 0 for no discriminator"},
    {KEY(denoiser.channels), TL_INT, DENOISER, "256", 1, 4096, "of the first level; the second has twice as many"},
    {KEY(denoiser.depth), TL_INT, DENOISER, "4", 1, 32, "stacks of attention in a level"},
    {KEY(denoiser.heads), TL_INT, DENOISER, "4", 1, 256, "attention heads"},
    {KEY(denoiser.groups), TL_INT, DENOISER, "auto", 1, 4096, "of its norms; by default 32, or fewer in a narrow one"},
    {KEY(denoiser.pattern), TL_TEXT, DENOISER, "axial", 0, 0, "of cuboids, such as video_swin_2x4 or spatial_lg_4"},
    {KEY(denoiser.dropout), TL_REAL, NOWCASTS, "0.1", 0, 0.9, "in attention and MLPs"},
    {KEY(alignment.channels), TL_INT, ALIGNER, "128", 1, 4096, "as for the denoiser"},
    {KEY(alignment.depth), TL_INT, ALIGNER, "1", 1, 32, "as for the denoiser"},
    {KEY(alignment.heads), TL_INT, ALIGNER, "4", 1, 256, "as for the denoiser"},
    {KEY(alignment.groups), TL_INT, ALIGNER, "auto", 1, 4096, "as for the denoiser"},
    {KEY(alignment.pattern), TL_TEXT, ALIGNER, "axial", 0, 0, "as for the denoiser"},
    {KEY(alignment.dropout), TL_REAL, NOWCASTS, "0.1", 0, 0.9, "as for the denoiser"},
    {KEY(data.missing_inputs), TL_CHOICE, CHECKS, "skip error mean", 0, 0, "a NaN input makes its date missing, is an error, or becomes the mean"},
    {KEY(data.check_statistics), TL_BOOL, CHECKS, "true", 0, 0, "refuse data that seems to have other units, directions or times"},
    {KEY(data.check_dates), TL_BOOL, CHECKS, "true", 0, 0, "a date with values that cannot be weather counts as missing"},
    {KEY(data.max_damaged), TL_REAL, RUN_CHECKS, "0.05", 0, 1, "stop if a larger share of the dates is damaged"},
    {KEY(data.min_coverage), TL_REAL, RUN_CHECKS, "0.25", 0, 1, "refuse a split of which the data gives a smaller share"},
    {MAP(data.units), TL_TEXT_MAP, CHECKS, NULL, 0, 0, "of a variable in the global dataset, or a factor such as x1000"},
    {KEY(data.accumulated_over), TL_DURATION, CHECKS, NULL, 0, 0, "period of accumulations, where finer data does not say"},
    {KEY(data.threads), TL_INT, TL_OF_START | TL_OF_GRAPHS, "auto", 1, 256, "the most threads that read ahead; by default 2 to 8 beside a GPU, else 1"},
    {KEY(split.train), TL_PERIOD, TRAINING, NULL, 0, 0, "[first, last]; by default all but split.validate"},
    {KEY(split.validate), TL_PERIOD, TRAINING, NULL, 0, 0, "[first, last]; by default no validation"},
    {KEY(train.steps), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "updates; 0 saves without training"},
    {KEY(train.batch), TL_INT, TRAINING, "4", 1, 65536, "samples per update"},
    {KEY(train.memory_limit), TL_BYTES, TL_OF_START, "auto", 0, 0, "such as 20GiB; by default what the device or cgroup has"},
    {KEY(train.host_memory_limit), TL_BYTES, TL_OF_START | TL_OF_GRAPHS, "auto", 0, 0, "of a process beside a GPU; by default its share of what the node or cgroup has"},
    {KEY(train.tile), TL_INT, TL_OF_START, "auto", 1, TL_MAX_NODES, "nodes that a layer takes at once; of a nowcaster, samples"},
    {KEY(train.deterministic), TL_BOOL, TL_OF_RUN | TL_OF_GRAPHS, "true", 0, 0, "false speeds up a transformer on a GPU, but no two runs then have the same bits"},
    {KEY(train.lr), TL_REAL, TRAINING, "1e-4", 0, 1e30, "peak learning rate"},
    {KEY(train.min_lr), TL_REAL, TRAINING, "3e-7", 0, 1e30, "rate at the end of the cosine"},
    {KEY(train.warmup), TL_INT, TRAINING, "auto", 0, 1e9, "steps of rising rate"},
    {KEY(train.learned_lr_factor), TL_REAL, FORECASTS, "auto", 0, 1e4, "on the rate of learned node and edge rows"},
    {KEY(train.edge_lr_factor), TL_REAL, FORECASTS, "auto", 0, 1e4, "on the rate of the layers that read edges"},
    {KEY(train.attention_lr_factor), TL_REAL, FORECASTS, "auto", 0, 1e4, "on the rate of queries and keys"},
    {KEY(train.noise_lr_factor), TL_REAL, FORECASTS, "auto", 0, 1e4, "on the rate of the weights that let noise in"},
    {MAP(train.lr_factors), TL_REAL_MAP, TRAINING, NULL, 0, 1e4, "on the rate of the tensors that match NAME"},
    {KEY(train.freeze), TL_NAMES, TRAINING, NULL, 0, 0, "patterns of tensors that do not change"},
    {KEY(train.lora_rank), TL_INT, TRAINING, "0", 0, 4096, "train the blocks' matrices through adapters of this rank"},
    {KEY(train.lora_scale), TL_REAL, TRAINING, "1", 1e-6, 1e6, "on an adapter's product"},
    {KEY(train.average), TL_REAL, TRAINING, "0", 0, 1, "decay of a moving average of the weights, such as 0.999"},
    {KEY(train.weight_decay), TL_REAL, TRAINING, "0.01", 0, 1000, "of AdamW"},
    {KEY(train.beta1), TL_REAL, TRAINING, "0.9", 0, 0.999999, "of AdamW"},
    {KEY(train.beta2), TL_REAL, TRAINING, "0.95", 0, 0.999999, "of AdamW"},
    {KEY(train.clip), TL_REAL, TRAINING, "32", 1e-30, 1e30, "limit on each element of the gradient"},
    {KEY(train.clip_norm), TL_REAL, TRAINING, "0", 0, 1e30, "limit on the norm of the gradient; 0 for none"},
    {KEY(train.keep_moments), TL_BOOL, TL_OF_START | TL_FIXED, "false", 0, 0, "take over the base's AdamW moments"},
    {KEY(train.rollout), TL_INT, FORECASTS, "1", 1, 1000, "forecast steps in the loss"},
    {KEY(train.rollout_start), TL_INT, FORECASTS, "auto", 1, 1000, "begin with fewer, and grow to train.rollout"},
    {KEY(train.rollout_every), TL_INT, FORECASTS, "auto", 1, 1e9, "steps between two increases"},
    {KEY(train.seed), TL_INT, TRAINING, "1", 0, 2147483647, "of initial weights, the order of samples, and noise"},
    {KEY(train.validate_every), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "steps between validations, from step 0; 0 for the end only"},
    {KEY(train.validate_rollout), TL_INT, FORECASTS, "auto", 1, 1000, "forecast steps that are scored"},
    {KEY(train.validate_samples), TL_INT, TRAINING, "0", 0, 1e9, "at most this many forecasts; 0 for all"},
    {KEY(train.patience), TL_INT, TL_OF_RUN, "0", 0, 1e6, "stop after this many validations without a gain; 0 for never"},
    {KEY(train.checkpoint_every), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "steps between checkpoints; 0 for no limit"},
    {KEY(train.checkpoint_minutes), TL_REAL, TL_OF_RUN, "30", 0, 1e6, "minutes between checkpoints; 0 for no limit"},
    {KEY(train.keep_last), TL_INT, TL_OF_RUN, "3", 1, 1e6, "how many checkpoints stay, beside the best and the last sound one"},
    {KEY(train.time_limit), TL_DURATION, TL_OF_START, NULL, 0, 0, "save and stop before this, such as 23h"},
    {KEY(parallel.shards), TL_INT, TL_OF_START | TL_OF_GRAPHS, "auto", 1, 4096, "ranks that share one sample; by default the fewest that fit"},
    {KEY(parallel.member_groups), TL_INT, TL_OF_GRAPHS, "auto", 1, 64, "ranks that share out a sample's members; by default before shards"},
    {KEY(parallel.shard_optimiser), TL_BOOL, TL_OF_RUN, "false", 0, 0, "each rank keeps only its share of the moments"},
    {KEY(mlflow.uri), TL_TEXT, TL_OF_RUN, NULL, 0, 0, "server; by default MLFLOW_TRACKING_URI"},
    {KEY(mlflow.experiment), TL_TEXT, TL_OF_RUN, NULL, 0, 0, "by default MLFLOW_EXPERIMENT_NAME or _ID, else tlkit"},
    {KEY(mlflow.run_name), TL_TEXT, TL_OF_START, NULL, 0, 0, "by default the run id"},
    {KEY(mlflow.live), TL_BOOL, TL_OF_RUN, "true", 0, 0, "false leaves sending to tl-sync"},
    {KEY(mlflow.log_checkpoints), TL_BOOL, TL_OF_RUN, "false", 0, 0, "upload the weights that the run's folder stands for"},
    {MAP(mlflow.tags), TL_TEXT_MAP, TL_OF_RUN, NULL, 0, 0, "a tag of the MLflow run"},
    {KEY(output), TL_PATH, 0, TL_DEFAULT_OUTPUT, 0, 0, "the folder of run folders"},
    {KEY(device), TL_CHOICE, TL_OF_START, "auto cpu cuda", 0, 0, "auto takes a GPU if there is one"},
    {KEY(precision), TL_CHOICE, TRAINING, "auto fp32 bf16", 0, 0, "of matrix products; auto is bf16 on a GPU"},
    {KEY(threads), TL_INT, TL_OF_START, "0", 0, 4096, "CPU threads; 0 for libtorch's choice"},
};
// clang-format on

static tl_setting setting_of_option(tl_ctx *ctx, size_t index)
{
    static const tl_setting_kind kinds[] = {
        [TL_OPTION_COUNT] = TL_INT,         [TL_OPTION_NUMBER] = TL_REAL,
        [TL_OPTION_DURATION] = TL_DURATION, [TL_OPTION_SWITCH] = TL_BOOL,
        [TL_OPTION_KIND] = TL_CHOICE,       [TL_OPTION_KIND_OR_OFF] = TL_BOOL_OR_CHOICE};
    const tl_model_option *option = &tl_model_options[index];
    tl_setting setting = {.key = option->recipe.key,
                          .offset = offsetof(tl_recipe, model) + index * sizeof(tl_model_setting),
                          .kind = kinds[option->type],
                          .properties = SCRATCH,
                          .low = option->low,
                          .high = option->high,
                          .help = option->recipe.help};

    if (option->type == TL_OPTION_KIND)
        setting.initial = tl_kind_names(ctx, option->kinds);
    else if (option->type == TL_OPTION_KIND_OR_OFF)
        setting.initial = tl_format(ctx, "false true %s", tl_kind_names(ctx, option->kinds));
    else if (option->type == TL_OPTION_SWITCH)
        setting.initial = option->recipe.initial != 0 ? "true" : "false";
    else if (option->type != TL_OPTION_DURATION)
        setting.initial = tl_format(ctx, "%.10g", option->recipe.initial);
    return setting;
}

static const tl_loss_kind *loss_at(size_t index)
{
    return (const tl_loss_kind *)tl_loss_kinds.rows[index];
}

/* A loss's parameter belongs to the weights, as the loss itself does. */
static tl_setting setting_of_loss(tl_ctx *ctx, size_t index)
{
    const tl_loss_parameter *parameter = &loss_at(index)->parameter;
    return (tl_setting){.key = parameter->key,
                        .offset = offsetof(tl_recipe, loss.parameters) + index * sizeof(double),
                        .kind = TL_REAL,
                        .properties = GRIDS,
                        .initial = tl_format(ctx, "%.10g", parameter->initial),
                        .low = parameter->low,
                        .high = parameter->high,
                        .help = parameter->help};
}

/* Made once, and kept until the process ends. */
static struct {
    tl_ctx texts;
    tl_setting rows[TL_COUNT(listed) + TL_MAX_MODEL_OPTIONS + TL_MAX_KINDS];
    size_t count;
} table;

static void add_group(const char *prefix)
{
    for (size_t i = 0; i < tl_model_option_count; i++)
        if (tl_model_options[i].recipe.key && tl_after(tl_model_options[i].recipe.key, prefix))
            table.rows[table.count++] = setting_of_option(&table.texts, i);
    for (size_t i = 0; i < tl_loss_kinds.count; i++)
        if (loss_at(i)->parameter.key && tl_after(loss_at(i)->parameter.key, prefix))
            table.rows[table.count++] = setting_of_loss(&table.texts, i);
}

static void make_table(void)
{
    for (size_t i = 0; i < TL_COUNT(listed); i++) {
        tl_setting row = listed[i];
        if (tl_equal(row.key, "loss.function"))
            row.initial = tl_format(&table.texts, "auto %s", tl_kind_names(&table.texts, &tl_loss_kinds));

        bool is_group = row.key[strlen(row.key) - 1] == '.';
        if (is_group)
            add_group(row.key);
        else
            table.rows[table.count++] = row;
    }
}

tl_setting_range tl_setting_table(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_table);
    return (tl_setting_range){table.rows, table.rows + table.count};
}

tl_model_value tl_setting_model_value(const tl_recipe *recipe, const tl_model_option *option)
{
    tl_model_setting given = recipe->model[option - tl_model_options];
    switch (option->type) {
    case TL_OPTION_COUNT:
        return (tl_model_value){.number = given.count};
    case TL_OPTION_NUMBER:
        return (tl_model_value){.number = given.number};
    case TL_OPTION_DURATION:
        return (tl_model_value){.number = (double)given.duration};
    case TL_OPTION_SWITCH:
        return (tl_model_value){.number = given.on};
    default:
        if (tl_equal(given.choice, "true"))
            return (tl_model_value){.kind = option->kinds->rows[0]};
        return (tl_model_value){.kind = tl_kind_named(option->kinds, given.choice)};
    }
}

double tl_setting_loss_parameter(const tl_recipe *recipe, const tl_loss_kind *loss)
{
    size_t index = 0;
    while (loss_at(index) != loss)
        index++;
    return recipe->loss.parameters[index];
}
