/* kinds.h: the kinds of block, MLP, activation, norm and loss that a model can have.
 *
 * A kind is one file of layers/ or losses/, and one row of a table in kinds.c. docs/extending.md shows how to
 * add one. Each struct starts with a tl_kind, so that one function can search any table. */
#pragma once
#include "model/parameters.h"
#include "model/transform.h"
#include "tape/op.h"

enum { TL_MAX_KINDS = 32 };

/* Lists in a text are parted by spaces. All but the name may be NULL. */
typedef struct {
    const char *name;         /* in recipes and in the descriptions of checkpoints */
    const char *anemoi_class; /* with its module, as a config's _target_ has it; else Anemoi uses the name */
    const char *anemoi_aliases; /* other classes that import takes for it, without their modules */
    /* The arguments and attributes of the class that import admits: "inplace" with any value, and
     * "approximate=none" with only that one. */
    const char *anemoi_arguments;
} tl_kind;

typedef struct {
    const tl_kind *const *rows; /* the first is the default */
    size_t count;
} tl_kind_table;

extern const tl_kind_table tl_block_kinds, tl_mlp_kinds, tl_activation_kinds, tl_norm_kinds, tl_loss_kinds;

/* The row, as a pointer to the table's own type, or NULL. */
const void *tl_kind_named(const tl_kind_table *table, const char *name);
/* The names of all rows, parted by spaces. */
const char *tl_kind_names(tl_ctx *ctx, const tl_kind_table *table);

typedef struct {
    tl_kind kind;
    tl_value (*apply)(tl_value x);
} tl_activation_kind;

typedef struct {
    tl_kind kind;
    bool has_bias;
    double eps;              /* what is added under the root, unless a model states another value */
    bool default_eps_varies; /* PyTorch's own default depends on the precision */
    /* Normalises each run of columns that is as long as the weight: a whole row, or one head. */
    tl_value (*apply)(const tl_layer *norm, double eps, tl_value x);
} tl_norm_kind;

/* `stated` is a block's eps, which may be 0 for the kind's own. */
static inline double tl_norm_kind_eps(const tl_norm_kind *kind, double stated)
{
    return stated != 0 ? stated : kind->eps;
}

typedef struct {
    int64_t width, hidden;
    const tl_activation_kind *activation;
    bool adaptable; /* by LoRA */
} tl_mlp_shape;

#define TL_TORCH_LINEAR "torch.nn.Linear"

/* One of the modules within Anemoi's MLP. The weights of a linear one are declared under its path. */
typedef struct {
    const char *path;      /* such as "mlp.0" */
    const char *class;     /* with its module; NULL stands for the block's activation */
    const char *arguments; /* as tl_kind has them */
} tl_anemoi_module;

/* `weights` is what `declare` has returned. */
typedef struct {
    tl_kind kind;
    bool has_own_activation; /* so that the block's has no effect */
    /* In the order in which Anemoi makes them, and ending with an empty one. The first linear one gives the
     * hidden width. */
    const tl_anemoi_module *anemoi_modules;
    const void *(*declare)(tl_namespace in, tl_mlp_shape shape);
    tl_value (*apply)(const void *weights, tl_value x);
    /* NULL for the plain MLP. Gives a hidden layer's result from those of its gate's and its value's weights.
     */
    tl_value (*gate)(tl_pair both);
} tl_mlp_kind;

typedef struct tl_block_kind tl_block_kind;

/* The block of the encoder or the decoder, or each layer of the processor. */
typedef struct {
    const tl_block_kind *kind;
    int channels, heads;
    int hidden;         /* the width of the MLP */
    int gnn_hidden;     /* that of a GNN's MLPs, apart from the one that updates the edges */
    int extra_layers;   /* a GNN's MLPs have so many hidden layers more than two */
    bool edge_pre_mlp;  /* the features of an edge pass through a layer of their own width before attention */
    int edge_width;     /* the features that the graph gives an edge; 0 stands for TL_USUAL_EDGE_WIDTH */
    int edge_features;  /* fixed and learned ones */
    int window;         /* how far to either side a node attends, if the block has no edges */
    int noise_channels; /* if positive, the block's norms are conditional layer norms */
    bool is_mapper;     /* its sources are other nodes than its targets */
    const tl_mlp_kind *mlp;
    const tl_activation_kind *activation;
    const tl_norm_kind *norm;
    const tl_norm_kind *qk_norm;  /* of queries and keys, within each head; NULL for none */
    double norm_eps, qk_norm_eps; /* 0 stands for the kind's own */
} tl_block_config;

typedef struct {
    tl_tape *tape;
    tl_value sources, targets;
    tl_value edges;           /* their states; NULL unless the block is a GNN's */
    tl_value noise;           /* whole; NULL unless the norms are conditional */
    tl_matrix edge_features;  /* [edge, feature]: the fixed ones */
    tl_weights learned_edges; /* may be missing */
} tl_block_inputs;

struct tl_block_kind {
    tl_kind kind; /* its class is that of the processor */
    /* Anemoi's classes for it as a mapper; NULL if it cannot be one. */
    const char *anemoi_encoder, *anemoi_decoder;
    bool has_edges; /* otherwise it attends within a window of the nodes' order */
    /* It has no attention, and its edges have states. As a mapper, it embeds and gives outputs by deep MLPs.
     */
    bool is_gnn;
    const void *(*declare)(tl_namespace in, const tl_block_config *config);
    /* Returns the new value of the targets and, in a GNN, of the edges. `weights` is what `declare` has
     * returned. */
    tl_stage_results (*apply)(const void *weights, tl_block_inputs in);
    /* Of a GNN: what the encoder makes of its sources, which are then the decoder's targets. */
    tl_value (*update_sources)(const void *weights, tl_value sources);
};

/* Anemoi's class for the block in a stage, with its module. NULL if it cannot be in that stage. */
const char *tl_block_kind_class(const tl_block_kind *kind, tl_set stage);

/* What a loss on whole fields sees: all points of the graph, in its order. */
typedef struct {
    tl_tensor errors;  /* [member, point, output]: forecast - target, or 0 where the target is NaN */
    tl_tensor target;  /* [point, output], with 0 for NaN */
    tl_tensor weights; /* [point, output]: those of the points times those of the variables */
} tl_loss_fields;

/* What a loss on spectra sees of some outputs. Where a target is missing, both fields have 0. */
typedef struct {
    const tl_transform *transform;
    tl_tensor forecasts; /* [member, output, coefficient] */
    tl_tensor target;    /* [output, coefficient] */
} tl_loss_spectra;

/* What a loss's own kernel gets of one tile. */
typedef struct {
    tl_matrix forecasts;        /* [member x row, output and padding], of all members */
    int first, count, members;  /* this rank has `count` of the members, from `first` on */
    tl_matrix target;           /* [row, output]; may have NaN */
    tl_matrix variable_weights; /* [1 or 2, output] */
    int64_t regional_rows;      /* so many of the first rows take the second row of those weights */
    const float *point_weights; /* [row] */
    float scale;
    float *losses; /* [row]: these members' share of the scaled loss is added */
    /* Of a single member: further terms of the gradient, [row, prognostic], which the kernel adds and then
     * zeroes. It may be missing. */
    tl_matrix carried;
} tl_loss_tile;

/* A loss's one setting. */
typedef struct {
    const char
        *key; /* in recipes, under loss or ensemble; its last part is Anemoi's argument. NULL for none */
    double initial, low, high;
    const char *help;
} tl_loss_parameter;

/* Kinds may share a parameter, as those of the CRPS do. */
#define TL_CRPS_ALPHA                                                                                        \
    {"ensemble.alpha", .initial = 0.95, .low = 0, .high = 1,                                                 \
     .help = "how fair the CRPS is: 1 gives the fair score, and 0 the plain one"}

/* A loss has one of `terms`, `of_fields` and `of_spectra`, which autograd differentiates. */
typedef struct {
    tl_kind kind;
    bool of_ensemble; /* it needs two members or more; another loss is the mean over any members */
    bool by_bands;    /* it compares bands of total wavenumber, and not single coefficients */
    int degree;       /* errors k times as large give a variable k^degree times the loss; 0 stands for 2 */
    tl_loss_parameter parameter;
    /* The loss of each point and output, from errors as in tl_loss_fields. It is 0 for errors of 0. The
     * weighted sum of these is the loss. */
    tl_tensor (*terms)(tl_ctx *ctx, tl_tensor errors, double parameter);
    /* The loss itself, if it is no sum over points. Training then passes through the decoder twice. */
    tl_tensor (*of_fields)(tl_ctx *ctx, tl_loss_fields fields, double parameter);
    /* The loss of each output, as a mean over the spectrum. This takes a second pass too. */
    tl_tensor (*of_spectra)(tl_ctx *ctx, tl_loss_spectra spectra, double parameter);
    /* May be NULL. A kernel for `terms` in training. Returns the gradient of this rank's forecasts. */
    tl_matrix (*fused)(tl_workspace *w, const tl_loss_tile *tile, double parameter);
} tl_loss_kind;

/* The first row for ensembles, or the first for single forecasts. */
const tl_loss_kind *tl_loss_kind_default(bool of_ensemble);
