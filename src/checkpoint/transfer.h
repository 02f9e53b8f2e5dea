/* transfer.h: from a checkpoint into a network that may have other graphs and other variables.
 *
 * `moments` is [parameter][TL_MOMENTS], or NULL to leave the base's moments behind. Undefined ones are
 * skipped. The result is the report of transfer_report.h. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "checkpoint/transfer_report.h"

typedef struct {
    const tl_tensor *moments;
    uint64_t seed; /* for the embedding of the noise */
    /* Learned rows start at zero wherever their number changes, as in Anemoi's transfer learning. */
    bool resets_rows;
} tl_transfer_options;

/* Sets every parameter by its name, the columns and rows of variables by their names, and learned rows by
 * their place on the sphere. `origins` gives, for each graph of the network, the base's graph that is nearest
 * to it. A deterministic base becomes an ensemble whose members all equal it. */
json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network, const size_t *origins,
                    tl_transfer_options options);

typedef struct {
    const tl_tensor *moments;
    /* The values, on the host, of the parameter with this index, which the base lacks. NULL refuses a base
     * that lacks it. */
    const float *(*initial_values)(tl_ctx *ctx, size_t index, const void *payload);
    const void *payload;
} tl_named_transfer;

/* For a network without graphs: copies each tensor as it is, and refuses a base with one that the network
 * lacks. The base may be NULL, and all parameters are then new. */
json_t *tl_transfer_by_name(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network,
                            tl_named_transfer transfer);

/* What tl_transfer does for one model, a tensor at a time and on the host. */
typedef struct tl_transfer_source tl_transfer_source;
enum { TL_WEIGHTS = -1 };

tl_transfer_source *tl_transfer_source_new(tl_ctx *ctx, const tl_checkpoint *base, const tl_model *model,
                                           size_t origin);
/* The base's tensor behind a parameter, or NULL for a new one. */
const tl_checkpoint_tensor *tl_transfer_source_entry(tl_ctx *ctx, const tl_transfer_source *source,
                                                     const tl_parameter *parameter);
/* `which` is TL_WEIGHTS or a moment. Returns NULL after an error, and if the base lacks that moment. */
const float *tl_transfer_source_values(tl_ctx *ctx, const tl_transfer_source *source,
                                       const tl_parameter *parameter, int which);
