/* pattern.h: the ways to cut a volume of frames into cuboids (Gao et al., 2022), by name. */
#pragma once
#include "base/ctx.h"

/* The axes are time, height and width. */
typedef struct {
    int volume[3], size[3];
    int shift[3]; /* the volume is first rolled back by so many cells */
    bool dilated; /* a cuboid's cells are spread over the volume, and not neighbours */
} tl_cuboids;

/* The layers of one stack. */
typedef struct {
    tl_cuboids layers[5];
    int count;
} tl_pattern;

#define TL_PATTERN_NAMES "axial, full, divided_st, video_swin_PxM, spatial_lg_M and axial_space_dilate_K"

/* Has no layers if the name is unknown. */
tl_pattern tl_pattern_named(const char *name, int frames, int side);

static inline int64_t tl_cuboid_cells(const tl_cuboids *c)
{
    return (int64_t)c->size[0] * c->size[1] * c->size[2];
}

/* The ways in which two cells of a cuboid can lie to each other. */
static inline int64_t tl_cuboid_offsets(const tl_cuboids *c)
{
    return (int64_t)(2 * c->size[0] - 1) * (2 * c->size[1] - 1) * (2 * c->size[2] - 1);
}
