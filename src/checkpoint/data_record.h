/* data_record.h: the record of a graph's datasets (dataset/record.h) in a checkpoint. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "dataset/record.h"

/* The most tensors that one record has. */
enum { TL_MAX_RECORD_TENSORS = TL_MAX_SOURCE_GRIDS * (2 + TL_MAX_POINT_MASKS) };

typedef struct {
    json_t *entry; /* for the description's list "datasets" */
    tl_to_store *tensors;
    size_t count;
} tl_record_to_store;

/* For a graph that has a record. */
tl_record_to_store tl_data_record_to_store(tl_ctx *ctx, const tl_graph *graph);
/* The record of one of the file's graphs, which for Anemoi's comes from the metadata and the supporting
 * arrays. NULL if the file has none. */
tl_data_record *tl_data_record_read(tl_ctx *ctx, const tl_checkpoint *checkpoint, size_t graph);
/* What a checkpoint without a record still shows: the fields that its model needs, and no grids. Fails if the
 * model may have masked a variable, which only the datasets tell. */
tl_data_record *tl_data_record_of_model(tl_ctx *ctx, const tl_checkpoint *base, const tl_graph *graph,
                                        const json_t *may_lack);
