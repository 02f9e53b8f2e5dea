/* checkpoint.h: a model in a file, whether Anemoi or tlkit wrote it. docs/formats.md describes both. */
#pragma once
#include "formats/safetensors.h"
#include "model/network.h"

/* A file states TL_FORMAT_VERSION unless readers of that version would misread its model. It then states the
 * latest one. */
enum { TL_FORMAT_VERSION = 1, TL_LATEST_FORMAT_VERSION = 2 };
enum { TL_MOMENTS = 2, TL_MAX_DOMAINS = 64 };

/* The entry of its description by which a nowcaster is known. It has no spec and no graphs. */
#define TL_NOWCASTER "nowcaster"

/* A tensor of the file. */
typedef struct {
    const tl_stored_tensor *stored;
    const char *parameter; /* the model's name for it, or NULL, and then: */
    const char *reason;
    const tl_stored_tensor *moments[TL_MOMENTS]; /* AdamW's mean and square; NULL if the file has none */
} tl_entry;

typedef struct {
    const char *path, *kind;
    /* "model", "recipe" (by dotted key), "run_id", "step" and more. "cannot_train" and "cannot_rebuild", if
     * present, name what tlkit cannot reproduce of the loss and of the way that the graph was made. */
    json_t *description;
    const tl_model_config *config; /* NULL for a saved graph */
    tl_graph *graphs;              /* one for each domain */
    size_t n_graphs;
    /* For each edge of an Anemoi graph, its row in the learned tensor; NULL if they are in order. */
    const int32_t *rows[TL_SETS];
    const tl_safetensors *file; /* NULL for Anemoi's */
    tl_entry *entries;
    size_t n_entries;
    json_t *index;           /* from a parameter's name to its entry */
    const tl_opened *opened; /* what the description and the tensors come from */
} tl_checkpoint;

/* A model on graphs, a saved graph or a nowcaster. The tensors of the first have been checked against the
 * model that the file describes. */
tl_checkpoint *tl_checkpoint_read(tl_ctx *ctx, const char *path);
/* The first two only; and the first only. */
tl_checkpoint *tl_checkpoint_open_any(tl_ctx *ctx, const char *path);
tl_checkpoint *tl_checkpoint_open(tl_ctx *ctx, const char *path);
/* The path, or the last checkpoint of a run's folder. */
const char *tl_checkpoint_file(tl_ctx *ctx, const char *path);
/* NULL if there is none. */
tl_entry *tl_checkpoint_entry(const tl_checkpoint *checkpoint, const char *parameter);
/* Appends an entry. A parameter may appear once. */
void tl_checkpoint_add(tl_checkpoint *checkpoint, tl_entry entry);

typedef struct {
    const char *name;
    tl_tensor tensor;
} tl_named_tensor;

/* What training needs beside the weights. */
typedef struct {
    const tl_tensor *moments;      /* [parameter][TL_MOMENTS], some perhaps undefined; or NULL */
    const tl_named_tensor *others; /* which only a resumed run reads */
    size_t n_others;
    const int *owners; /* [parameter]: the one rank that has its moments, else -1; or NULL */
} tl_training_state;

/* The description gains the format version, the model and the list of graphs. All ranks call this, and
 * rank 0 writes. */
void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_network *network,
                        tl_training_state state);
/* Fills state.others. */
void tl_checkpoint_restore(tl_ctx *ctx, const tl_checkpoint *checkpoint, tl_training_state state);
/* The same file without a model. */
void tl_graphs_save(tl_ctx *ctx, const char *path, json_t *description, const tl_graph *graphs, size_t count);

/* The readers behind tl_checkpoint_read. */
void tl_read_native(tl_ctx *ctx, tl_checkpoint *checkpoint);
void tl_read_anemoi(tl_ctx *ctx, tl_checkpoint *checkpoint);
