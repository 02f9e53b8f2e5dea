#include "train/recipe_table.h"

#include "graph/graph.h"

#define KEY(field) #field, offsetof(tl_recipe, field)
#define DOMAIN(field) "domains.*." #field, offsetof(tl_recipe, domain.field)
#define MAP(field) #field ".*", offsetof(tl_recipe, field)

enum {
    DATA = TL_OF_MODEL | TL_FIXED,
    GRAPH = DATA | TL_SHAPES_GRAPH,
    SCRATCH = TL_OF_START | TL_FROM_SCRATCH,
    TRAINING = TL_OF_RUN | TL_FIXED,
};

// clang-format off
const tl_setting tl_setting_table[] = {
    {KEY(global), TL_PATH, TL_OF_MODEL, NULL, 0, 0, "the global dataset"},
    {DOMAIN(dataset), TL_PATH, TL_OF_MODEL, NULL, 0, 0, "the regional dataset"},
    {DOMAIN(thinning), TL_INT, DATA, "1", 1, 1000, "keep every n-th row and column"},
    {DOMAIN(mesh_level), TL_INT, GRAPH, "auto", 0, TL_MAX_LEVEL, "mesh level over the region"},
    {DOMAIN(margin_km), TL_REAL, GRAPH, "auto", 0, 20000, "how far the fine mesh reaches from a regional point"},
    {DOMAIN(loss_share), TL_REAL, DATA, "0.25", 0, 1, "the region's share of the loss"},
    {DOMAIN(min_distance_km), TL_REAL, DATA, "0", -1, 2000, "also cut out global points this close; may be auto"},
    {KEY(graph.file), TL_PATH, TL_OF_START | TL_FIXED, NULL, 0, 0, "use this saved graph"},
    {KEY(graph.mesh_level), TL_INT, GRAPH, "auto", 0, 9, "mesh level over the globe"},
    {KEY(graph.lowest_level), TL_INT, GRAPH, "auto", 0, 9, "level of the longest processor edges"},
    {KEY(graph.encoder_neighbours), TL_INT, GRAPH, "12", 1, TL_MAX_DEGREE, "points that feed a mesh node"},
    {KEY(graph.encoder_cutoff), TL_REAL, GRAPH, "0", 0, 1000, "their reach in mesh spacings; 0 for any"},
    {KEY(graph.decoder_neighbours), TL_INT, GRAPH, "3", 1, TL_MAX_DEGREE, "mesh nodes that feed a point"},
    {KEY(model.channels), TL_INT, SCRATCH, "512", 1, 16384, "width (from scratch only, as are the next nine)"},
    {KEY(model.heads), TL_INT, SCRATCH, "16", 1, 16384, "attention heads"},
    {KEY(model.layers), TL_INT, SCRATCH, "16", 1, 256, "processor layers"},
    {KEY(model.mlp_ratio), TL_INT, SCRATCH, "4", 1, 16, "hidden width of an MLP over the channels"},
    {KEY(model.learned_channels), TL_INT, SCRATCH, "8", 0, 1024, "learned values per node and edge"},
    {KEY(model.input_times), TL_INT, SCRATCH, "2", 1, 16, "states that a step starts from"},
    {KEY(model.timestep), TL_DURATION, SCRATCH, NULL, 0, 0, "such as 6h; by default the data's frequency"},
    {KEY(variables.forcing), TL_NAMES, SCRATCH, "auto", 0, 0, "inputs that are not forecast"},
    {KEY(variables.diagnostic), TL_NAMES, SCRATCH, "auto", 0, 0, "outputs that are not inputs"},
    {KEY(variables.drop), TL_NAMES, SCRATCH, NULL, 0, 0, "fields of the dataset to leave out"},
    {KEY(loss.function), TL_CHOICE, TRAINING, "auto mse", 0, 0, "mse replaces a loss that tlkit lacks"},
    {MAP(loss.weights), TL_REAL_MAP, TRAINING, NULL, 0, 1e9, "weight of a variable, or of a parameter's levels"},
    {KEY(data.missing_inputs), TL_CHOICE, DATA, "error mean", 0, 0, "what a NaN input becomes"},
    {KEY(data.check_statistics), TL_BOOL, TL_OF_MODEL, "true", 0, 0, "refuse data that seems to have other units"},
    {KEY(split.train), TL_PERIOD, TRAINING, NULL, 0, 0, "[first, last]; by default all but split.validate"},
    {KEY(split.validate), TL_PERIOD, TRAINING, NULL, 0, 0, "[first, last]; by default no validation"},
    {KEY(train.steps), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "updates; 0 saves without training"},
    {KEY(train.batch), TL_INT, TRAINING, "4", 1, 65536, "samples per update"},
    {KEY(train.micro_batch), TL_INT, TL_OF_RUN, "1", 1, 65536, "samples in memory at once"},
    {KEY(train.lr), TL_REAL, TRAINING, "1e-4", 0, 1e30, "peak learning rate"},
    {KEY(train.min_lr), TL_REAL, TRAINING, "3e-7", 0, 1e30, "rate at the end of the cosine"},
    {KEY(train.warmup), TL_INT, TRAINING, "auto", 0, 1e9, "steps of rising rate"},
    {KEY(train.learned_lr_factor), TL_REAL, TRAINING, "auto", 0, 1e4, "on the rate of learned node and edge rows"},
    {KEY(train.weight_decay), TL_REAL, TRAINING, "0.01", 0, 1000, "of AdamW"},
    {KEY(train.beta1), TL_REAL, TRAINING, "0.9", 0, 0.999999, "of AdamW"},
    {KEY(train.beta2), TL_REAL, TRAINING, "0.95", 0, 0.999999, "of AdamW"},
    {KEY(train.clip), TL_REAL, TRAINING, "32", 1e-30, 1e30, "limit on each element of the gradient"},
    {KEY(train.keep_moments), TL_BOOL, TL_OF_START | TL_FIXED, "false", 0, 0, "take over the base's AdamW moments"},
    {KEY(train.rollout), TL_INT, TRAINING, "1", 1, 1000, "forecast steps in the loss"},
    {KEY(train.seed), TL_INT, TRAINING, "1", 0, 2147483647, "of initial weights and the order of samples"},
    {KEY(train.validate_every), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "steps between validations; 0 for the end only"},
    {KEY(train.validate_rollout), TL_INT, TRAINING, "auto", 1, 1000, "forecast steps that are scored"},
    {KEY(train.validate_samples), TL_INT, TRAINING, "0", 0, 1e9, "at most this many forecasts; 0 for all"},
    {KEY(train.checkpoint_every), TL_INT, TL_OF_RUN, "1000", 0, 1e9, "steps between checkpoints; 0 for no limit"},
    {KEY(train.checkpoint_minutes), TL_REAL, TL_OF_RUN, "30", 0, 1e6, "minutes between checkpoints; 0 for no limit"},
    {KEY(train.keep_last), TL_INT, TL_OF_RUN, "3", 1, 1e6, "how many checkpoints stay, beside the best"},
    {KEY(train.time_limit), TL_DURATION, TL_OF_START, NULL, 0, 0, "save and stop before this, such as 23h"},
    {KEY(mlflow.uri), TL_TEXT, TL_OF_RUN, NULL, 0, 0, "server; by default MLFLOW_TRACKING_URI"},
    {KEY(mlflow.experiment), TL_TEXT, TL_OF_RUN, NULL, 0, 0, "by default MLFLOW_EXPERIMENT_NAME, or tlkit"},
    {KEY(mlflow.run_name), TL_TEXT, TL_OF_START, NULL, 0, 0, "by default the run id"},
    {KEY(mlflow.live), TL_BOOL, TL_OF_RUN, "true", 0, 0, "false leaves sending to tl-sync"},
    {KEY(mlflow.log_checkpoints), TL_BOOL, TL_OF_RUN, "false", 0, 0, "upload the last checkpoint"},
    {MAP(mlflow.tags), TL_TEXT_MAP, TL_OF_RUN, NULL, 0, 0, "a tag of the MLflow run"},
    {KEY(output), TL_PATH, 0, TL_DEFAULT_OUTPUT, 0, 0, "the folder of run folders"},
    {KEY(device), TL_CHOICE, TL_OF_START, "auto cpu cuda", 0, 0, "auto takes a GPU if there is one"},
    {KEY(precision), TL_CHOICE, TRAINING, "fp32 bf16", 0, 0, "of matrix products"},
    {KEY(threads), TL_INT, TL_OF_START, "0", 0, 4096, "CPU threads; 0 for libtorch's choice"},
};
// clang-format on

const size_t tl_setting_count = TL_COUNT(tl_setting_table);
