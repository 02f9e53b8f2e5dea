#include "recipe/table.h"

#include "base/text.h"
#include "graph/features.h"

#include <pthread.h>

#define KEY(field) #field, offsetof(tl_recipe, field)
#define DOMAIN(field) "domains.*." #field, offsetof(tl_domain_recipe, field)
#define DOMAIN_MAP(field) "domains.*." #field ".*", offsetof(tl_domain_recipe, field)
#define MAP(field) #field ".*", offsetof(tl_recipe, field)
/* Stands for the options of the model and the parameters of the losses whose keys are in this group. */
#define FROM_TABLES(group) .key = #group "."

/* Stands for the extension's settings: those of domains, or the others. */
#define FROM_EXTENSION(prefix) .key = (prefix), .properties = TL_OF_EXTENSION

/* The properties that groups of settings share. */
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
};

// clang-format off
static const tl_setting listed[] = {
    {KEY(global), TL_DATASET, TL_OF_MODEL | TL_OF_GRAPHS,
     .help = "the global dataset, as a path or a definition; a cutout gives the region too"},
    {DOMAIN(dataset), TL_DATASET, TL_OF_MODEL,
     .help = "the region's data: a dataset, a definition, or the files that make it up"},
    {DOMAIN(thinning), TL_INT, GRIDS, .initial = "1", TL_RANGE(1, 1000),
     .help = "keep every n-th row and column of the region"},
    {DOMAIN(mesh_level), TL_INT, GRAPH, .initial = "auto", TL_RANGE(0, TL_MAX_LEVEL),
     .help = "the level of the mesh over the region; auto suits the data's spacing"},
    {DOMAIN(margin_km), TL_REAL, GRAPH, .initial = "auto", TL_RANGE(0, 20000),
     .help = "how far the fine mesh reaches from a regional point"},
    {DOMAIN(loss_share), TL_REAL, GRIDS, .initial = "0.25", TL_RANGE(-1, 1),
     .help = "the region's share of the loss; auto weighs its points by area, like all others"},
    {DOMAIN_MAP(error_scales), TL_REAL_MAP, GRIDS, TL_RANGE(1e-6, 1e6),
     .help = "the loss divides a variable's errors in the region by this; loss.balance measures it"},
    {DOMAIN(min_distance_km), TL_REAL, GRIDS, .initial = "0", TL_RANGE(-1, 2000),
     .help = "also cut out global points this close to the region; auto is the global spacing"},
    {DOMAIN(cutout.rule), TL_CHOICE, GRIDS | TL_OF_PLACE, .initial = "cells anemoi",
     .help = "anemoi keeps the very global points that anemoi-datasets does; cells also cuts out those that it misses"},
    {DOMAIN(cutout.neighbours), TL_INT, GRIDS | TL_OF_PLACE, .initial = "5", TL_RANGE(3, 64),
     .help = "how many regional points make the triangles that a global point is tested against"},
    {DOMAIN(cutout.cropping_distance), TL_REAL, GRIDS | TL_OF_PLACE, .initial = "2", TL_RANGE(0, 360),
     .help = "how many degrees around the region global points are tested"},
    {DOMAIN(max_distance_km), TL_REAL, GRIDS, .initial = "0", TL_RANGE(0, 20000),
     .help = "leave out global points farther than this from the region; 0 for any distance"},
    {DOMAIN(boundary_km), TL_REAL, GRAPH, .initial = "auto", TL_RANGE(0, 20000),
     .help = "how far a limited area's mesh reaches from a regional point; auto is 300, or the width of the rim"},
    {DOMAIN(rim), TL_INT, GRIDS, .initial = "0", TL_RANGE(0, 10000),
     .help = "so many outer rows and columns of the region are a limited area's boundary, in place of the globe"},
    {DOMAIN(may_lack), TL_NAMES, GRIDS | TL_OF_PLACE,
     .help = "variables that are masked if the regional dataset lacks them"},
    {DOMAIN_MAP(units), TL_TEXT_MAP, CHECKS | TL_OF_PLACE,
     .help = "a variable's units in the regional dataset, such as knot, or a factor to the model's, such as x1000"},
    {DOMAIN(accumulated_over), TL_DURATION, CHECKS | TL_OF_PLACE,
     .help = "the period of the regional dataset's accumulations, whatever it says itself"},
    {DOMAIN(weight), TL_REAL, TRAINING | TL_OF_PLACE, .initial = "auto", TL_RANGE(1e-9, 1e9),
     .help = "the domain's share of the batches; auto is its number of samples"},
    {DOMAIN(train), TL_PERIOD, TRAINING | TL_OF_PLACE,
     .help = "this domain's training dates, in place of split.train"},
    {DOMAIN(validate), TL_PERIOD, TRAINING | TL_OF_PLACE,
     .help = "this domain's validation dates, in place of split.validate"},
    {FROM_EXTENSION("domains.")},
    {KEY(graph.file), TL_PATH, EDIT,
     .help = "use this graph, saved by tl-graph or anemoi-graphs"},
    {KEY(graph.transfer), TL_CHOICE, EDIT, .initial = "auto keep plain",
     .help = "keep lets a new graph's edges follow the base's; plain gives Anemoi's; auto keeps unless edges are set"},
    {KEY(graph.mesh), TL_TEXT, GRAPH, .initial = "icosahedron",
     .help = "icosahedron; base for the checkpoint's mesh; or, for a transformer, a grid such as o96"},
    {KEY(graph.mesh_file), TL_PATH, GRAPH,
     .help = "take the mesh from ICON's grid file or, for a transformer, from an .npz of latitudes and longitudes"},
    {KEY(graph.mesh_level), TL_INT, GRAPH, .initial = "auto", TL_RANGE(0, 9),
     .help = "the level of the mesh over the globe; 5 has edges of 240 km, and each level halves them"},
    {KEY(graph.lowest_level), TL_INT, GRAPH, .initial = "auto", TL_RANGE(0, 9),
     .help = "the mesh level of the processor's longest edges"},
    {KEY(graph.encoder_neighbours), TL_INT, GRAPH, .initial = "12", TL_RANGE(1, TL_MAX_DEGREE),
     .help = "how many points feed each mesh node"},
    {KEY(graph.encoder_cutoff), TL_REAL, GRAPH, .initial = "0", TL_RANGE(0, 1000),
     .help = "points feed a mesh node only within so many mesh spacings; 0 for any distance"},
    {KEY(graph.encoder_reversed), TL_BOOL, GRAPH, .initial = "false",
     .help = "graph.encoder_neighbours counts the mesh nodes that each point feeds"},
    {KEY(graph.decoder_neighbours), TL_INT, GRAPH, .initial = "3", TL_RANGE(1, TL_MAX_DEGREE),
     .help = "how many mesh nodes feed each point"},
    {KEY(graph.limited_area), TL_BOOL, GRAPH, .initial = "false",
     .help = "forecast only the region, and take the points around it as given at every step"},
    {KEY(graph.boundary_cutoff), TL_REAL, GRAPH, .initial = "1.5", TL_RANGE(0, 1000),
     .help = "a limited area's boundary also feeds the mesh nodes within so many mesh spacings"},
    {KEY(edges.length_norm), TL_CHOICE, EDIT, .initial = "auto " TL_EDGE_NORMS,
     .help = "divide the edges' lengths by this statistic of their own set; auto keeps the base's scale"},
    {KEY(edges.direction_norm), TL_CHOICE, EDIT, .initial = "auto " TL_EDGE_NORMS,
     .help = "divide the edges' directions by this statistic of their own set; auto keeps the base's scale"},
    {FROM_TABLES(model)},
    {KEY(variables.set), TL_NAMES, EDIT,
     .help = "give the model exactly these variables, such as [MLPP-47, tcc]"},
    {KEY(variables.add), TL_NAMES, EDIT,
     .help = "variables to add, as names or patterns such as w_*"},
    {KEY(variables.drop), TL_NAMES, EDIT,
     .help = "variables to drop, as names or patterns such as *_600"},
    {MAP(variables.rename), TL_TEXT_MAP, EDIT,
     .help = "a variable's new name; datasets may have it under either"},
    {KEY(variables.forcing), TL_NAMES, EDIT, .initial = "auto",
     .help = "variables that the model reads but does not forecast"},
    {KEY(variables.prognostic), TL_NAMES, EDIT, .initial = "auto",
     .help = "variables that the model reads and forecasts"},
    {KEY(variables.diagnostic), TL_NAMES, EDIT, .initial = "auto",
     .help = "variables that the model forecasts but does not read"},
    {MAP(variables.normaliser), TL_TEXT_MAP, EDIT,
     .help = "how a new variable, or by default any, is normalised: mean-std, std, max, min-max or none"},
    {KEY(variables.statistics), TL_CHOICE, EDIT, .initial = "global region",
     .help = "the dataset whose statistics normalise a new variable"},
    {KEY(loss.function), TL_CHOICE, FORECASTS, .initial = "auto",
     .help = "auto is the base's own loss, else mse, or crps for an ensemble"},
    {FROM_TABLES(loss)},
    {MAP(loss.weights), TL_REAL_MAP, FORECASTS, TL_RANGE(0, 1e9),
     .help = "the weight in the loss of a variable, or of all levels of a parameter such as q"},
    {KEY(loss.balance), TL_BOOL_OR_CHOICE, GRIDS, .initial = "auto true false",
     .help = "give less weight to variables that would take over the loss; auto does in a new region, unless weights are given"},
    {KEY(loss.tendency), TL_CHOICE, GRIDS, .initial = "none stdev variance",
     .help = "multiply a prognostic variable's weight by its stdev, or variance, over that of its change in a step"},
    {KEY(loss.tendency_except), TL_NAMES, GRIDS,
     .help = "variables whose weights loss.tendency leaves as they are"},
    {KEY(loss.weight), TL_REAL, GRIDS, .initial = "1", TL_RANGE(0, TL_MAX_LOSS_WEIGHT),
     .help = "a factor on loss.function, to which the further parts of the loss are added"},
    {KEY(loss.variables), TL_NAMES, GRIDS,
     .help = "the outputs over which loss.function takes its mean; by default all"},
    {KEY(loss.targets), TL_NAMES, GRIDS,
     .help = "the variable of the data that each of loss.variables is compared with; by default itself"},
    {KEY(loss.points), TL_CHOICE, GRIDS, .initial = "all region outside equal",
     .help = "the points that loss.function weighs; equal gives all the same weight"},
    {KEY(loss.missing), TL_CHOICE, GRIDS, .initial = "skip impute skip_input_gaps",
     .help = "what the loss makes of missing targets that have an imputer; the last is Anemoi's NaNMaskScaler"},
    {KEY(loss.transform), TL_CHOICE, GRIDS, .initial = "auto fft dct sht",
     .help = "the transform of a loss on spectra; auto is sht on a global grid, and fft or dct on a region"},
    {KEY(loss.truncation), TL_INT, GRIDS, .initial = "auto", TL_RANGE(1, 2047),
     .help = "the highest degree of spherical harmonics; auto is half the circles of latitude, less 1"},
    {KEY(loss.shape), TL_TEXT, GRIDS,
     .help = "the rows and columns of the region for its transform, such as 969x849; by default they are found"},
    {KEY(loss.lowpass), TL_BOOL, GRIDS, .initial = "false",
     .help = "leave out the corners of a region's spectrum, from half a cycle per grid length on"},
    {KEY(loss.magnitude), TL_BOOL, GRIDS, .initial = "false",
     .help = "the spectral CRPS compares the magnitudes of coefficients, and ignores their phases"},
    {MAP(loss.parts), TL_TEXT_MAP, GRIDS,
     .help = "a further part of the loss, with the keys of loss after its name, as in loss.parts.amse.weight=0.1"},
    {KEY(loss.area_weights), TL_CHOICE, EDIT, .initial = "auto voronoi cosine uniform planar",
     .help = "how the loss weighs the points; auto keeps a known graph's weights, and is voronoi on a new one"},
    {KEY(ensemble.members), TL_INT, GRIDS, .initial = "1", TL_RANGE(1, 64),
     .help = "members of a training sample; more than 1 makes the model an ensemble, trained on the CRPS"},
    {FROM_TABLES(ensemble)},
    {KEY(ensemble.noise), TL_CHOICE, EDIT, .initial = "auto conditioning injection",
     .help = "the noise of a new ensemble enters by the processor's norms or by a layer before it; auto is the first, but for a GNN"},
    {KEY(ensemble.noise_grid), TL_TEXT, EDIT,
     .help = "draw the noise on this grid, such as o32, and interpolate it to the mesh; or off"},
    {KEY(ensemble.reference_input), TL_BOOL_OR_CHOICE, EDIT, .initial = "auto true false",
     .help = "whether the latest state, as truncated, is a further input; auto keeps the base's choice"},
    {KEY(ensemble.truncation), TL_TEXT, EDIT,
     .help = "a step adds its change to the latest state as this grid has it, such as o32; or off"},
    {FROM_EXTENSION("")},
    {KEY(data.search), TL_NAMES, TL_OF_GRAPHS,
     .help = "folders in which datasets that have moved are found by their names"},
    {KEY(data.missing_inputs), TL_CHOICE, CHECKS, .initial = "skip error mean",
     .help = "a NaN input makes its date missing, is an error, or becomes the mean"},
    {KEY(data.check_statistics), TL_BOOL, CHECKS, .initial = "true",
     .help = "refuse data that seems to have other units, directions or times"},
    {KEY(data.check_dates), TL_BOOL, CHECKS, .initial = "true",
     .help = "count a date as missing if it has values that cannot be weather"},
    {KEY(data.max_damaged), TL_REAL, RUN_CHECKS, .initial = "0.05", TL_RANGE(0, 1),
     .help = "stop if a larger share of the dates is damaged"},
    {KEY(data.min_coverage), TL_REAL, RUN_CHECKS, .initial = "0.25", TL_RANGE(0, 1),
     .help = "refuse a split of which the data gives a smaller share"},
    {MAP(data.units), TL_TEXT_MAP, CHECKS,
     .help = "a variable's units in the global dataset, such as knot, or a factor to the model's, such as x1000"},
    {KEY(data.accumulated_over), TL_DURATION, CHECKS,
     .help = "the period of accumulations in data that is finer than the model's step and does not state it"},
    {KEY(data.threads), TL_INT, TL_OF_START | TL_OF_GRAPHS, .initial = "auto", TL_RANGE(1, 256),
     .help = "the most threads that read ahead; auto is 2 to 8 beside a GPU, else 1"},
    {KEY(split.train), TL_PERIOD, TRAINING,
     .help = "the training dates, as [first, last]; by default all outside split.validate"},
    {KEY(split.validate), TL_PERIOD, TRAINING,
     .help = "the validation dates, as [first, last]; without them, training does not validate"},
    {KEY(train.steps), TL_INT, TL_OF_RUN, .initial = "auto", TL_RANGE(0, 1e9),
     .help = "how many updates to make; 0 saves without training; auto follows a fine-tune's data, and is else 1000"},
    {KEY(train.batch), TL_INT, TRAINING, .initial = "auto", TL_RANGE(1, 65536),
     .help = "samples per update; auto is 4, unless a fine-tune's steps follow its data"},
    {KEY(train.memory_limit), TL_BYTES, TL_OF_START, .initial = "auto",
     .help = "the memory of one process on its device, such as 20GiB; auto is what is free"},
    {KEY(train.host_memory_limit), TL_BYTES, TL_OF_START | TL_OF_GRAPHS, .initial = "auto",
     .help = "the host memory of one process that uses a GPU; auto is its share of what is free"},
    {KEY(train.tile), TL_INT, TL_OF_START, .initial = "auto", TL_RANGE(1, TL_MAX_NODES),
     .help = "how many nodes a layer takes at once or, in a model without a graph, how many samples"},
    {KEY(train.deterministic), TL_BOOL, TL_OF_RUN | TL_OF_GRAPHS, .initial = "true",
     .help = "false speeds up a transformer on a GPU, but no two runs then have the same bits"},
    {KEY(train.lr), TL_REAL, TRAINING, .initial = "auto", TL_RANGE(0, 1e30),
     .help = "the peak learning rate; auto follows a fine-tune's base and a range test, and is else 1e-4"},
    {KEY(train.optimiser), TL_CHOICE, FORECASTS, .initial = "auto adamw muon",
     .help = "muon updates the blocks' matrices, and AdamW the rest; auto takes it for a narrow fine-tune that chooses its rate"},
    {KEY(train.schedule), TL_CHOICE, FORECASTS, .initial = "auto cosine trapezoid",
     .help = "a trapezoid holds the rate for half of the run, and then lowers it evenly; auto takes it for a fine-tune that chooses its rate"},
    {KEY(train.teacher), TL_REAL, EDIT, .initial = "auto", TL_RANGE(0, 1),
     .help = "the share of the first weights' own forecast in the targets, but for the region's first step; auto is 0.5 for a fine-tune on under a year"},
    {KEY(train.min_lr), TL_REAL, TRAINING, .initial = "3e-7", TL_RANGE(0, 1e30),
     .help = "the learning rate at the end of the schedule"},
    {KEY(train.warmup), TL_INT, TRAINING, .initial = "auto", TL_RANGE(0, 1e9),
     .help = "steps in which the learning rate rises; auto is a tenth of the run, and at most 1000"},
    {KEY(train.cosine_steps), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(1, 1e9),
     .help = "the step at which the learning rate reaches train.min_lr, where it stays; auto is train.steps"},
    {KEY(train.learned_rows), TL_CHOICE, EDIT, .initial = "move reset",
     .help = "on a graph of another size, the learned values of nodes and edges move by place, or start at zero"},
    {KEY(train.learned_lr_factor), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0, 1e4),
     .help = "a factor on the learning rate of the learned values of nodes and edges"},
    {KEY(train.edge_lr_factor), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0, 1e4),
     .help = "a factor on the learning rate of the layers that read edges"},
    {KEY(train.attention_lr_factor), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0, 1e4),
     .help = "a factor on the learning rate of the layers that make queries and keys"},
    {KEY(train.noise_lr_factor), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0, 1e4),
     .help = "a factor on the learning rate of the weights that let an ensemble's noise in"},
    {MAP(train.lr_factors), TL_REAL_MAP, TRAINING, TL_RANGE(0, 1e4),
     .help = "a factor on the learning rate of the tensors that match the pattern NAME"},
    {KEY(train.freeze), TL_NAMES, TRAINING,
     .help = "patterns of tensors that training leaves unchanged"},
    {KEY(train.lora_rank), TL_INT, TRAINING, .initial = "0", TL_RANGE(0, 4096),
     .help = "train the blocks' matrices through LoRA updates of this rank; 0 for no LoRA"},
    {KEY(train.lora_scale), TL_REAL, TRAINING, .initial = "1", TL_RANGE(1e-6, 1e6),
     .help = "a factor on each LoRA update"},
    {KEY(train.average), TL_REAL, TRAINING, .initial = "0", TL_RANGE(0, 1),
     .help = "the decay of a moving average of the weights, such as 0.999; 0 for no average"},
    {KEY(train.weight_decay), TL_REAL, TRAINING, .initial = "0.01", TL_RANGE(0, 1000),
     .help = "AdamW's weight decay"},
    {KEY(train.beta1), TL_REAL, TRAINING, .initial = "0.9", TL_RANGE(0, 0.999999),
     .help = "the decay of AdamW's mean of the gradient"},
    {KEY(train.beta2), TL_REAL, TRAINING, .initial = "0.95", TL_RANGE(0, 0.999999),
     .help = "the decay of AdamW's mean of the squared gradient"},
    {KEY(train.clip), TL_REAL, TRAINING, .initial = "32", TL_RANGE(1e-30, 1e30),
     .help = "a limit on each element of the gradient"},
    {KEY(train.clip_norm), TL_REAL, TRAINING, .initial = "0", TL_RANGE(0, 1e30),
     .help = "a limit on the norm of the gradient; 0 for none"},
    {KEY(train.damp_spikes), TL_BOOL, TRAINING, .initial = "true",
     .help = "scale down a gradient that is far larger than those before it"},
    {KEY(train.keep_moments), TL_BOOL, TL_OF_START | TL_FIXED, .initial = "false",
     .help = "take over the base's AdamW moments"},
    {KEY(train.rollout), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(1, 1000),
     .help = "how many forecast steps the loss covers; auto ends a fine-tune with up to 4, and is else 1"},
    {KEY(train.rollout_share), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0.001, 1),
     .help = "only this last share of the updates has a rollout, which grows from 2; auto is 1 if train.rollout is given"},
    {KEY(train.lead_power), TL_REAL, FORECASTS, .initial = "auto", TL_RANGE(0, 10),
     .help = "step k of a rollout has a weight of 1 / k to this power; auto is 0 if train.rollout is given"},
    {KEY(train.rollout_start), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(1, 1000),
     .help = "begin with a rollout of so many steps, and grow it to train.rollout"},
    {KEY(train.rollout_every), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(1, 1e9),
     .help = "updates between two increases of the rollout; auto gives each length as many"},
    {KEY(train.seed), TL_INT, TRAINING, .initial = "1", TL_RANGE(0, 2147483647),
     .help = "the seed of an ensemble's noise and, in training, of initial weights and the order of samples"},
    {KEY(train.validate_every), TL_INT, TL_OF_RUN, .initial = "auto", TL_RANGE(0, 1e9),
     .help = "steps between validations, from step 0; 0 for the end only; auto is a tenth of the run, or 1000 for a nowcaster"},
    {KEY(train.validate_rollout), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(1, 1000),
     .help = "how many forecast steps validation scores; auto reaches +24 h, and at least train.rollout"},
    {KEY(train.validate_samples), TL_INT, TRAINING, .initial = "auto", TL_RANGE(0, 1e9),
     .help = "validate on at most this many forecasts of each domain; 0 for all; auto keeps to a tenth of the run's work"},
    {KEY(train.compare_samples), TL_INT, FORECASTS, .initial = "auto", TL_RANGE(0, 1e9),
     .help = "the forecasts of each domain on which the last weights are compared with the base; 0 for no base and no pictures"},
    {KEY(train.patience), TL_INT, TL_OF_RUN, .initial = "0", TL_RANGE(0, 1e6),
     .help = "stop after this many validations without a gain; 0 for never"},
    {KEY(train.checkpoint_every), TL_INT, TL_OF_RUN, .initial = "1000", TL_RANGE(0, 1e9),
     .help = "the most steps between two checkpoints; 0 for no limit"},
    {KEY(train.checkpoint_minutes), TL_REAL, TL_OF_RUN, .initial = "30", TL_RANGE(0, 1e6),
     .help = "the most minutes between two checkpoints; 0 for no limit"},
    {KEY(train.keep_last), TL_INT, TL_OF_RUN, .initial = "3", TL_RANGE(1, 1e6),
     .help = "how many checkpoints stay, beside the best and the last sound one"},
    {KEY(train.time_limit), TL_DURATION, TL_OF_START,
     .help = "save and stop before this much time has passed, such as 23h"},
    {KEY(parallel.shards), TL_INT, TL_OF_START | TL_OF_GRAPHS, .initial = "auto", TL_RANGE(1, 4096),
     .help = "how many ranks share the graph of one sample; auto is the fewest that fit"},
    {KEY(parallel.member_groups), TL_INT, TL_OF_GRAPHS, .initial = "auto", TL_RANGE(1, 64),
     .help = "how many ranks, or sets of shards, share out an ensemble's members"},
    {KEY(parallel.shard_optimiser), TL_BOOL, TL_OF_RUN, .initial = "false",
     .help = "each rank keeps only its share of AdamW's moments"},
    {KEY(mlflow.uri), TL_TEXT, TL_OF_RUN,
     .help = "the MLflow server; by default MLFLOW_TRACKING_URI"},
    {KEY(mlflow.experiment), TL_TEXT, TL_OF_RUN,
     .help = "the MLflow experiment; by default MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID, else tlkit"},
    {KEY(mlflow.run_name), TL_TEXT, TL_OF_START,
     .help = "the run's name in MLflow; by default its id"},
    {KEY(mlflow.live), TL_BOOL, TL_OF_RUN, .initial = "true",
     .help = "send to MLflow during training; false leaves that to tl-sync"},
    {KEY(mlflow.log_checkpoints), TL_BOOL, TL_OF_RUN, .initial = "false",
     .help = "upload the run's final weights to MLflow"},
    {MAP(mlflow.tags), TL_TEXT_MAP, TL_OF_RUN,
     .help = "a tag of the MLflow run"},
    {KEY(output), TL_PATH, 0, .initial = TL_DEFAULT_OUTPUT,
     .help = "the folder in which each run gets a folder of its own"},
    {KEY(device), TL_CHOICE, TL_OF_START, .initial = "auto cpu cuda",
     .help = "where to compute; auto takes a GPU if there is one"},
    {KEY(precision), TL_CHOICE, TRAINING, .initial = "auto fp32 bf16",
     .help = "the precision of matrix products; auto is bf16 on a GPU, and fp32 on a CPU"},
    {KEY(threads), TL_INT, TL_OF_START, .initial = "0", TL_RANGE(0, 4096),
     .help = "how many CPU threads compute; 0 for libtorch's choice"},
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

/* The first row that has this parameter. Its slot in a recipe serves all that share the parameter. */
static size_t row_of_parameter(const tl_loss_parameter *parameter)
{
    size_t index = 0;
    while (!loss_at(index)->parameter.key || !tl_equal(loss_at(index)->parameter.key, parameter->key))
        index++;
    return index;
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
    tl_setting *rows;
    size_t count;
} table;

static void add_group(const char *prefix)
{
    for (size_t i = 0; i < tl_model_option_count; i++)
        if (tl_model_options[i].recipe.key && tl_after(tl_model_options[i].recipe.key, prefix))
            table.rows[table.count++] = setting_of_option(&table.texts, i);
    for (size_t i = 0; i < tl_loss_kinds.count; i++)
        if (loss_at(i)->parameter.key && tl_after(loss_at(i)->parameter.key, prefix) &&
            row_of_parameter(&loss_at(i)->parameter) == i)
            table.rows[table.count++] = setting_of_loss(&table.texts, i);
}

static void add_extension(bool of_domains)
{
    for (const tl_setting *row = tl_extension.settings.first; row < tl_extension.settings.end; row++)
        if (tl_setting_is_of_domain(row) == of_domains)
            table.rows[table.count++] = *row;
}

static void make_table(void)
{
    size_t of_extension = (size_t)(tl_extension.settings.end - tl_extension.settings.first);
    table.rows = TL_NEW(&table.texts, tl_setting,
                        TL_COUNT(listed) + tl_model_option_count + tl_loss_kinds.count + of_extension);
    for (size_t i = 0; i < TL_COUNT(listed); i++) {
        tl_setting row = listed[i];
        if (tl_equal(row.key, "loss.function"))
            row.initial = tl_format(&table.texts, "auto %s", tl_kind_names(&table.texts, &tl_loss_kinds));

        if (row.properties & TL_OF_EXTENSION)
            add_extension(tl_setting_is_of_domain(&row));
        else if (row.key[strlen(row.key) - 1] == '.')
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

double tl_setting_level_weight(int level)
{
    return level < 0 ? 1 : fmax(0.2, level / 1000.0);
}

double tl_setting_loss_parameter(const tl_loss_recipe *recipe, const tl_loss_kind *loss)
{
    return loss->parameter.key ? recipe->parameters[row_of_parameter(&loss->parameter)] : 0;
}
