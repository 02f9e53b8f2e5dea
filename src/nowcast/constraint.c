#include "nowcast/constraint.h"

#include "base/text.h"

#include <math.h>

static double intensity_of(const tl_radar *radar, size_t frame, double intensity)
{
    (void)radar, (void)frame;
    return intensity;
}

static double energy_of(const tl_radar *radar, size_t frame, double intensity)
{
    (void)intensity;
    return radar->energy ? radar->energy[frame] : NAN;
}

const tl_constraint tl_constraints[TL_CONSTRAINTS] = {
    [TL_INTENSITY] = {.name = "intensity",
                      .of_area = true,
                      .value = intensity_of,
                      .units = {[TL_RAIN_RATE] = 1, [TL_VIL] = 255, [TL_BRIGHTNESS] = 0.1}},
    [TL_ENERGY] = {.name = "energy",
                   .each_frame = true,
                   .value = energy_of,
                   .units = {[TL_RAIN_RATE] = 1, [TL_VIL] = 1, [TL_BRIGHTNESS] = 1}},
};

int tl_constraint_named(const char *name)
{
    int index = TL_CONSTRAINTS - 1;
    while (index >= 0 && !tl_equal(tl_constraints[index].name, name))
        index--;
    return index;
}
