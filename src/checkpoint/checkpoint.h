/* checkpoint.h: a model in a file, whether Anemoi or tlkit wrote it. docs/formats.md describes both. */
#pragma once
#include "checkpoint/stored.h"
#include "model/model.h"

enum { TL_FORMAT_VERSION = 1, TL_MOMENTS = 2 };

/* A tensor of the file. */
typedef struct {
    const tl_stored *stored;
    const char *parameter; /* the model's name for it, or NULL, and then: */
    const char *reason;
    const tl_stored *moments[TL_MOMENTS]; /* AdamW's mean and square; NULL if the file has none */
} tl_entry;

typedef struct {
    const char *path, *kind;
    /* "model", "recipe" (by dotted key), "run_id", "step" and more. "cannot_train" and "cannot_rebuild", if
     * present, name what tlkit cannot reproduce of the loss and of the way that the graph was made. */
    json_t *description;
    const tl_spec *spec; /* NULL for a saved graph */
    tl_graph *graph;
    const int32_t
        *rows[TL_SETS]; /* for each edge, its row in the learned tensor; NULL if they are in order */
    tl_entry *entries;
    size_t n_entries;
    json_t *index; /* from a parameter's name to its entry */
} tl_checkpoint;

/* Also opens a saved graph. The tensors have been checked against the model that the file describes. */
tl_checkpoint *tl_checkpoint_open_any(tl_ctx *ctx, const char *path);
tl_checkpoint *tl_checkpoint_open(tl_ctx *ctx, const char *path);
/* NULL if there is none. */
tl_entry *tl_checkpoint_entry(const tl_checkpoint *checkpoint, const char *parameter);
/* Appends an entry. A parameter may appear once. */
void tl_checkpoint_add(tl_checkpoint *checkpoint, tl_entry entry);

/* moments: [parameter][TL_MOMENTS], or NULL. The description gains the format version, the model and the
 * sizes. */
void tl_checkpoint_save(tl_ctx *ctx, const char *path, json_t *description, const tl_model *model,
                        const tl_tensor *moments);

/* The readers behind tl_checkpoint_open_any. */
void tl_read_native(tl_ctx *ctx, tl_checkpoint *checkpoint);
void tl_read_anemoi(tl_ctx *ctx, tl_checkpoint *checkpoint);
