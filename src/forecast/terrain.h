/* terrain.h: the ground that a model has at its points. */
#pragma once
#include "dataset/cutout.h"

/* Each is [point], or NULL if it is not known. */
typedef struct {
    float *metres; /* above sea level */
    float *land;   /* the fraction of land */
} tl_terrain;

/* Reads one field of a grid's part into values: [point of its dataset]. Returns false if it has none. */
typedef bool tl_terrain_reader(tl_ctx *ctx, const tl_dataset *dataset, int field, float *values);

/* From the fields z or orog, and lsm, of the grid's datasets. It is NaN in a part whose dataset lacks one. */
tl_terrain tl_terrain_of_grid(tl_ctx *ctx, const tl_cutout *grid);
/* The same for datasets that are not read by date. */
tl_terrain tl_terrain_read(tl_ctx *ctx, const tl_cutout *grid, tl_terrain_reader *read);
