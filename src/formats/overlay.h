/* overlay.h: a store with some of its arrays replaced or added in memory. */
#pragma once
#include "formats/store.h"

/* A store with the base's arrays at the same indices, a copy of its attributes, and room for `room` arrays
 * more.
 */
tl_store *tl_overlay_new(tl_ctx *ctx, tl_store *base, size_t room);

/* Adds an array, or replaces the one of its name. `values` are in C order, and are not copied. */
void tl_overlay_set(tl_store *overlay, tl_array array, const double *values);
/* The same for an array of one axis. `attributes` is a new reference, which the scope takes. */
void tl_overlay_set_axis(tl_ctx *ctx, tl_store *overlay, const char *name, const char *dimension,
                         json_t *attributes, const double *values, size_t count);
/* Makes the array of this name, if there is one, a number that means nothing. */
void tl_overlay_hide(tl_store *overlay, const char *name);
