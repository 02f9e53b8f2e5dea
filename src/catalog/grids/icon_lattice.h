/* icon_lattice.h: ICON's unstructured grids. Their fields have no places, but the UUID of a grid. */
#pragma once
#include "catalog/lattice.h"

/* As 8-4-4-4-12 digits in lower case. NULL unless the text has 32 digits, which are not all the same. */
const char *tl_icon_uuid(tl_ctx *ctx, const char *text);

/* The environment variable that lists files and folders with the places of such grids. */
#define TL_GRID_PATH "TL_GRID_PATH"

/* A lattice that waits for its places. `uuid` is as a file spells it, and `number` is 0 if the file does not
 * number its grid. */
tl_lattice tl_icon_lattice(tl_ctx *ctx, const char *uuid, long number, size_t count);
