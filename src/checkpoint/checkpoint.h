/* checkpoint.h: a model in a file, whether Anemoi or tlkit wrote it. docs/formats.md describes both. */
#pragma once
#include "formats/safetensors.h"
#include "model/network.h"

/* The key of a description for what a user should know of an imported loss before training with it. */
#define TL_LOSS_WARNING "loss_warning"

/* A file states TL_FORMAT_VERSION unless readers of that version would misread its model. It then states the
 * latest one. */
enum { TL_FORMAT_VERSION = 1, TL_LATEST_FORMAT_VERSION = 2 };
enum { TL_MAX_DOMAINS = 64 };
/* AdamW's moments. */
enum { TL_MOMENT_MEAN, TL_MOMENT_SQUARE, TL_MOMENTS };

/* A tensor of the file. */
typedef struct {
    const tl_stored_tensor *stored;
    const char *parameter; /* the model's name for it; NULL if the model does not need it */
    const char *reason;    /* why the model does not need it */
    const tl_stored_tensor *moments[TL_MOMENTS]; /* AdamW's mean and square; NULL if the file has none */
} tl_checkpoint_tensor;

typedef struct {
    const char *path;
    const char *kind; /* for people, such as "Anemoi training checkpoint" */
    /* Only a model without graphs has this: the name of its kind. Its description has a field of that name,
     * with the model's "parts". Such a file has no config, and its tensors are not checked here. */
    const char *family;
    /* "model", "recipe" (by dotted key), "run_id", "step" and more. "cannot_train" and "cannot_rebuild", if
     * present, name what tlkit cannot reproduce of the loss and of the way that the graph was made. */
    json_t *description;
    const tl_model_config *config; /* NULL for a saved graph */
    tl_graph *graphs;              /* one for each domain */
    size_t n_graphs;
    /* For each edge of an Anemoi graph, its row in the learned tensor; NULL if they are in order. */
    const int32_t *rows[TL_SETS];
    const tl_safetensors *file; /* NULL for Anemoi's */
    tl_checkpoint_tensor *entries;
    size_t n_entries;
    json_t *index;           /* from a parameter's name to its entry */
    const tl_opened *opened; /* what the description and the tensors come from */
} tl_checkpoint;

/* Opens any of the files: a model on graphs, a saved graph, or a model without graphs. The tensors of a model
 * on graphs are checked against its description. The path may be a run's folder. */
tl_checkpoint *tl_checkpoint_read(tl_ctx *ctx, const char *path);
/* Refuses a file that has no graph. */
tl_checkpoint *tl_checkpoint_open_with_graphs(tl_ctx *ctx, const char *path);
/* Refuses any file but a model on graphs. */
tl_checkpoint *tl_checkpoint_open(tl_ctx *ctx, const char *path);
/* The path itself, or the checkpoint that a run's folder stands for. */
const char *tl_checkpoint_file(tl_ctx *ctx, const char *path);

/* The tensor of a parameter, or NULL if the file has none. */
tl_checkpoint_tensor *tl_checkpoint_entry(const tl_checkpoint *checkpoint, const char *parameter);
/* Appends an entry. A parameter may appear once. */
void tl_checkpoint_add(tl_checkpoint *checkpoint, tl_checkpoint_tensor entry);

typedef struct {
    const char *name;
    tl_tensor tensor;
} tl_named_tensor;

/* What training needs beside the weights. */
typedef struct {
    const tl_tensor *moments;      /* [parameter][TL_MOMENTS], some perhaps undefined; or NULL */
    const tl_named_tensor *others; /* further tensors, which only a resumed run reads */
    size_t n_others;
    const int *owners; /* [parameter]: the one rank that has its moments, else -1; or NULL */
} tl_optimiser_state;

/* The description gains the format version, the model and the list of graphs. All ranks call this, and
 * rank 0 writes. */
void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_network *network,
                        tl_optimiser_state state);
/* Copies the stored values into the tensors of state.others. */
void tl_checkpoint_restore(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_optimiser_state state);
/* Writes a file like a checkpoint, with graphs and without a model. */
void tl_checkpoint_save_graphs(tl_ctx *ctx, const char *path, json_t *description, const tl_graph *graphs,
                               size_t count);
