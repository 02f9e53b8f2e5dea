/* cf_space.h: where the values of a CF variable lie. */
#pragma once
#include "catalog/lattice.h"
#include "formats/store.h"
#include "geo/proj_string.h"

typedef enum { TL_NORTH, TL_EAST } tl_direction;

typedef struct {
    const tl_array *north, *east; /* latitude and longitude, or y and x; NULL if the variable has none */
    const char
        *uuid; /* in their stead, that of an unstructured grid whose places are in another file; or NULL */
    bool projected;          /* they are y and x */
    const tl_array *mapping; /* then, the variable that holds the grid mapping, or NULL */
    int axes[2];             /* the variable's axes in space, rising; -1 for those it lacks */
} tl_cf_space;

static inline bool tl_cf_space_is_field(const tl_cf_space *space)
{
    return space->north || space->uuid;
}

/* Whether the array holds latitudes, or longitudes. */
bool tl_cf_space_is_geographic(const tl_array *array, tl_direction direction);

/* Latitudes and longitudes come before the axes of a map. */
tl_cf_space tl_cf_space_find(const tl_store *store, const tl_array *variable);
/* Reads the coordinates, and projects them back if they are a map's. */
tl_lattice tl_cf_space_lattice(tl_ctx *ctx, tl_store *store, const tl_array *variable,
                               const tl_cf_space *space);

/* For a variable on a map: a hash of all that its lattice follows from. */
const char *tl_cf_space_map_hash(tl_ctx *ctx, tl_store *store, const tl_array *variable,
                                 const tl_cf_space *space);

/* The variable's y or x, whether or not it has latitudes too; or NULL. */
const tl_array *tl_cf_space_map_axis(const tl_store *store, const tl_array *variable, tl_direction direction);
/* Whether a dimension has one of the usual names for y or x, in any letter case. */
bool tl_cf_space_is_axis_name(const char *dimension, tl_direction direction);

typedef struct {
    enum { TL_AXIS_UNSTATED, TL_AXIS_ANGLE, TL_AXIS_LENGTH, TL_AXIS_OTHER } kind;
    double scale; /* to degrees or metres; 1 if the units are unstated, and NaN if they are other ones */
} tl_axis_units;

tl_axis_units tl_cf_space_units(tl_ctx *ctx, const tl_array *coordinate);

/* The same for an axis of the variable's map. The angles at which a satellite scans count as lengths, as in
 * PROJ. */
tl_axis_units tl_cf_space_map_units(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                                    const tl_array *axis);

/* The variable's grid mapping: the one it names, or a PROJ string or well-known text that says more. Lists of
 * one number become numbers. `metres` is the unit of x, in which CF gives the false easting and northing. */
tl_grid_mapping tl_cf_space_mapping(tl_ctx *ctx, const tl_store *store, const tl_array *variable,
                                    double metres);
