/* roots.h: the scale on which an echo's errors are about normal. For rain it is the fourth root of the rate.
 */
#pragma once
#include "nowcast/radar/echo.h"

#include <math.h>

/* A value is its root, squared so many times, in these units. */
typedef struct {
    float unit;
    int squarings;
} tl_root_scale;

static inline tl_root_scale tl_roots_scale(tl_echo echo)
{
    static const tl_root_scale scales[TL_ECHOES] = {[TL_RAIN_RATE] = {.unit = 1, .squarings = 2},
                                                    [TL_VIL] = {.unit = 64, .squarings = 1},
                                                    [TL_BRIGHTNESS] = {.unit = 0.25F, .squarings = 1}};
    return scales[echo];
}

static inline float tl_roots_of(tl_root_scale scale, float value)
{
    float root = value > 0 ? value / scale.unit : 0;
    for (int i = 0; i < scale.squarings; i++)
        root = sqrtf(root);
    return root;
}

static inline float tl_roots_value(tl_root_scale scale, float root)
{
    for (int i = 0; i < scale.squarings; i++)
        root *= root;
    return root * scale.unit;
}
