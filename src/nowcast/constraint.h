/* constraint.h: what alignment can steer a sample towards. Each has a network of its own. */
#pragma once
#include "nowcast/radar/radar.h"

enum { TL_INTENSITY, TL_ENERGY, TL_CONSTRAINTS };

typedef struct {
    const char *name;
    bool each_frame; /* every frame is to meet the target, and not only their mean */
    bool of_area;    /* it is the mean of the pixels, so tiles add up to it, and a member shows it */
    /* Its value in a frame whose crop has this mean intensity. NaN if the data does not have it. */
    double (*value)(const tl_radar *radar, size_t frame, double intensity);
    double units[TL_ECHOES]; /* the value that an output of 1 from its network stands for */
} tl_constraint;

extern const tl_constraint tl_constraints[TL_CONSTRAINTS];

/* Its index, or -1. */
int tl_constraint_named(const char *name);
