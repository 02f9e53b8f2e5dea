/* settings.h: the settings of a run, typed and complete. docs/recipe.md explains each. */
#pragma once
#include "base/date.h"
#include "base/json.h"
#include "model/options.h"

#define TL_DEFAULT_OUTPUT "runs"
/* The learning rate of a run that has no base to take one from. */
#define TL_USUAL_RATE 1e-4
#define TL_NORMALISERS "mean-std std max min-max none"

/* Where a setting may be "auto", an int is then -1, a double NaN, and a list NULL. Unset text is NULL. */
typedef struct {
    const char *name, *dataset;
    const char *widened; /* no setting: the dataset with more dates, where a job needs those; else NULL */
    int thinning, mesh_level, rim;
    double margin_km, boundary_km, loss_share, min_distance_km, max_distance_km, weight;
    struct {
        const char *rule;
        int neighbours;
        double cropping_distance;
    } cutout;
    const tl_period *train, *validate; /* in place of those under split */
    const json_t *may_lack;
    const json_t *error_scales; /* by variable */
    const json_t *units;        /* by variable */
    int64_t accumulated_over;   /* 0 if not given */
    void *extension;            /* the values of the extension's settings (table.h) */
} tl_domain_recipe;

typedef union {
    int count;
    double number;
    int64_t duration; /* 0 if not given */
    bool on;
    const char *choice;
} tl_model_setting;

/* The keys under "loss". recipe/loss_parts.h gives each further part such a struct of its own. */
typedef struct {
    const char *function, *area_weights, *balance;
    double parameters[TL_MAX_KINDS]; /* by row of tl_loss_kinds; table.h reads them */
    const json_t *weights;           /* by name */
    const char *tendency;
    const json_t *tendency_except;
    double weight;
    const json_t *variables, *targets;
    const char *points, *missing, *transform, *shape;
    int truncation;
    bool lowpass, magnitude;
    const json_t *parts; /* texts, by "NAME.KEY" */
} tl_loss_recipe;

typedef struct {
    bool of_extension; /* it is for the extension's kind of model (table.h), and not for a model on graphs */
    void *extension;   /* the values of the extension's settings */
    const char *global, *output, *device, *precision;
    const char *widened;         /* the same for `global` as for a domain's dataset */
    bool device_chose_precision; /* it was "auto" */
    int threads;
    tl_domain_recipe *domains; /* a global model has one, without a name */
    size_t n_domains;
    struct {
        const char *file, *mesh, *mesh_file, *transfer;
        int mesh_level, lowest_level, encoder_neighbours, decoder_neighbours;
        double encoder_cutoff, boundary_cutoff;
        bool limited_area;
        bool encoder_reversed;
    } graph;
    struct {
        const char *length_norm, *direction_norm;
    } edges;
    tl_model_setting model[TL_MAX_MODEL_OPTIONS]; /* by row of tl_model_options; table.h reads them */
    struct {
        const json_t *set, *add, *drop, *rename, *forcing, *prognostic, *diagnostic;
        const json_t *normaliser; /* by name, or "default" */
        const char *statistics;
    } variables;
    tl_loss_recipe loss;
    struct {
        int members;
        const char *noise, *noise_grid, *truncation, *reference_input;
    } ensemble;
    struct {
        const json_t *search; /* a list of folders */
        const char *missing_inputs;
        const json_t *units; /* of the global dataset, by variable */
        bool check_statistics, check_dates;
        double max_damaged, min_coverage;
        int threads;
        int64_t accumulated_over; /* 0 if not given */
    } data;
    struct {
        const tl_period *train, *validate;
    } split;
    struct {
        int steps, batch, tile, warmup, cosine_steps, rollout, rollout_start, rollout_every, seed;
        double lr, min_lr, learned_lr_factor, edge_lr_factor, attention_lr_factor, noise_lr_factor,
            weight_decay, beta1, beta2, clip, clip_norm;
        bool keep_moments, deterministic, damp_spikes;
        const char *learned_rows, *optimiser, *schedule;
        double rollout_share, lead_power, teacher;
        /* No settings: which of those of these names were "auto". They have the values of a run from scratch,
         * until job/defaults.h chooses those of a fine-tune. */
        struct {
            bool steps, batch, lr, optimiser, schedule, rollout, rollout_share, lead_power, teacher;
        } open;
        const json_t *freeze, *lr_factors; /* a list and a map of patterns */
        int lora_rank;
        double lora_scale, average;
        int validate_every, validate_rollout, validate_samples, compare_samples, patience;
        int checkpoint_every, keep_last;
        double checkpoint_minutes;
        int64_t time_limit;                      /* seconds; 0 for none */
        int64_t memory_limit, host_memory_limit; /* bytes; 0 for what there is */
    } train;
    struct {
        int shards, member_groups;
        bool shard_optimiser;
    } parallel;
    struct {
        const char *uri, *experiment, *run_name;
        bool live, log_checkpoints;
        const json_t *tags; /* by name */
    } mlflow;
} tl_recipe;

/* The properties that a setting may have. */
enum {
    TL_OF_MODEL = 1,        /* belongs to the weights: every command takes it from a checkpoint */
    TL_OF_RUN = 2,          /* a fork takes it too */
    TL_OF_START = 4,        /* only a resumed run takes it */
    TL_FIXED = 8,           /* cannot change when a run is resumed */
    TL_SHAPES_GRAPH = 16,   /* another value needs another graph */
    TL_FROM_SCRATCH = 32,   /* has no meaning once there are weights */
    TL_OF_PLACE = 64,       /* of a domain, and says nothing about one of another name */
    TL_OF_GRAPHS = 128,     /* means something only to a model on graphs */
    TL_OF_EXTENSION = 256,  /* means something only to the extension's kind of model */
    TL_FREE_PROPERTY = 512, /* this bit and the higher ones are the extension's to define */
};
