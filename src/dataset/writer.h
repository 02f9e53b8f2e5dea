/* writer.h: writing datasets in the layout of anemoi-datasets. */
#pragma once
#include "dataset/statistics.h"

/* A new entry of variables_metadata. `levels` is Anemoi's levtype; NULL tells it from the name. */
json_t *tl_field_metadata(tl_ctx *ctx, const tl_field *field, const char *parameter, const char *levels,
                          double level);

/* The array [date, field, member, point], without chunks. */
tl_zarr *tl_dataset_write_data(tl_ctx *ctx, const char *folder, const tl_dataset *layout);
/* All else. `values` and `changes` have a summary for each field; the second, of the changes from date to
 * date, may be NULL. What the layout's attributes lack is made from its other members. */
void tl_dataset_write_rest(tl_ctx *ctx, const char *folder, const tl_dataset *layout,
                           const tl_running_statistics *values, const tl_running_statistics *changes);

/* Writes a dataset of one member under a temporary name, date by date. */
typedef struct tl_dataset_writer tl_dataset_writer;
tl_dataset_writer *tl_dataset_create(tl_ctx *ctx, const tl_dataset *layout);
/* values: [field, point], for the next date. */
void tl_dataset_append(tl_ctx *ctx, tl_dataset_writer *writer, const float *values);
/* Adds the statistics, and gives the dataset its name. */
/* With `replace`, in place of whatever has its name. */
void tl_dataset_publish(tl_ctx *ctx, tl_dataset_writer *writer, bool replace);
