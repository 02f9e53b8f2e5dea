/* nbody.h: bodies that attract each other, drawn as frames, for nowcasts whose energy is known. */
#pragma once
#include "base/json.h"

enum { TL_MAX_BODIES = 16, TL_MAX_RUN_FRAMES = 144 };

typedef struct {
    int runs;
    int frames; /* of each run */
    int size;   /* of the square picture, in pixels */
    int bodies;
    uint64_t seed;
} tl_nbody;

/* Writes a netCDF file, and returns what is in it. A run depends on the seed and its number alone. */
json_t *tl_nbody_write(tl_ctx *ctx, const char *path, tl_nbody settings);
