/* writer.h: writes datasets in the layout of anemoi-datasets. A `layout` is a tl_dataset without a backend:
 * it gives the sizes, points, dates, fields and attributes of what is written. */
#pragma once
#include "dataset/dataset.h"
#include "dataset/statistics.h"

/* How MARS, and with it Anemoi, identifies a variable. */
typedef struct {
    const char *parameter;
    const char *level_type; /* "sfc", "pl" or "ml" */
    double level;           /* unused for "sfc" */
} tl_mars_keys;

/* The keys that a name such as "2t" or "t_850" implies. */
tl_mars_keys tl_writer_mars_keys(tl_ctx *ctx, const char *name);
/* Returns a new reference to an entry of variables_metadata. A computed forcing does not use the keys. */
json_t *tl_writer_field_metadata(tl_ctx *ctx, const tl_field *field, tl_mars_keys mars);

/* Creates the array [date, field, member, point] in the folder, without any chunks. */
tl_zarr *tl_writer_create_array(tl_ctx *ctx, const char *folder, const tl_dataset *layout);
/* Writes all but that array: coordinates, statistics and attributes. values: [field]. changes: [field], of
 * the tendencies from date to date; may be NULL. What the layout's attributes lack is made from its members.
 */
void tl_writer_write_metadata(tl_ctx *ctx, const char *folder, const tl_dataset *layout,
                              const tl_running_statistics *values, const tl_running_statistics *changes);

/* Writes a dataset of one member, date by date, under a temporary name. */
typedef struct tl_writer tl_writer;
tl_writer *tl_writer_new(tl_ctx *ctx, const tl_dataset *layout);
/* values: [field, point], for the next date. */
void tl_writer_append(tl_ctx *ctx, tl_writer *writer, const float *values);
/* Adds the statistics, and gives the dataset its name. With `replace`, it takes the place of whatever has
 * that name. */
void tl_writer_publish(tl_ctx *ctx, tl_writer *writer, bool replace);
