/* export.h: models and graphs as files for Anemoi. docs/export.md describes them. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "formats/overwrite.h"

typedef enum { TL_FOR_INFERENCE, TL_FOR_TRAINING, TL_FOR_GRAPH } tl_export_kind;

typedef struct {
    tl_export_kind kind;
    const char *output;
    const char *domain; /* or NULL */
    tl_overwrite *overwrite;
} tl_export_request;

/* No file appears until all are whole. Returns a summary. */
json_t *tl_export(tl_ctx *ctx, const tl_checkpoint *checkpoint, const json_t *settings,
                  tl_export_request request);
