/* proj_string.h: PROJ strings from files, such as "+proj=laea +lat_0=55 +lon_0=10", as CF grid mappings. */
#pragma once
#include "base/json.h"

typedef struct {
    const json_t *attributes; /* as CF has them, with lengths in metres; NULL if there is no mapping */
    const char *refusal;      /* why the file's mapping is not used; NULL if it is, or if the file has none */
} tl_grid_mapping;

/* The string is read here and never handed to PROJ, since parameters such as +init and +nadgrids would make
 * PROJ open files. Any parameter or projection that is not known is refused by its name, without an error.
 * A map that CF cannot describe gets the one attribute TL_CF_PROJ_STRING of geo/cf_maps.h. */
tl_grid_mapping tl_proj_string_parse(tl_ctx *ctx, const char *text);
