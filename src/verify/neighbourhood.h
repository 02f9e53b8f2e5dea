/* neighbourhood.h: the partial sums of an event in squares of points, which forgive a forecast that is a
 * little out of place. They need an area that is a rectangle, and are not weighted. The functions take a
 * summarised case, and need no context, so that threads can call them. */
#pragma once
#include "verify/area.h"
#include "verify/case.h"

/* The fractions skill score (Roberts and Lean, 2008) compares how many points have the event in a window that
 * slides over the area. Windows are 1, 3, 9 and 27 points across, and lie wholly within the area. With f such
 * points in the forecast and o in the truth, each size has the sums of (f - o)^2 and of f^2 + o^2. */
enum { TL_SUM_MISMATCH, TL_SUM_WORST_MISMATCH, TL_WINDOW_SUMS };
enum { TL_WINDOWS = 4, TL_FRACTION_SUMS = TL_WINDOWS * TL_WINDOW_SUMS };

/* Takes the ensemble as one forecast, whose f is the mean of the members'. A window is left out if any of its
 * points is not scored. */
void tl_neighbourhood_add_ensemble(const tl_case *c, const tl_area *area, float threshold,
                                   double sums[TL_FRACTION_SUMS]);

/* Pools are squares of 1, 4 and 16 points across, which tile the area from its first point, so that those at
 * the far edges may be smaller. A pool has the event if any of its points has. Each size has the first three
 * sums of a contingency table: hits, false alarms and misses. */
enum { TL_POOLS = 3, TL_POOL_SUMS = 3 };
/* The sums of a single field: those of the windows, and then those of the pools. */
enum { TL_FIELD_POOLS = TL_FRACTION_SUMS, TL_FIELD_SUMS = TL_FIELD_POOLS + TL_POOLS * TL_POOL_SUMS };

/* Takes each member as a forecast of its own, with a weight of 1 / members, and the members' mean as another.
 * A point that is not scored has no event on either side. */
void tl_neighbourhood_add_fields(const tl_case *c, const tl_area *area, float threshold,
                                 double of_members[TL_FIELD_SUMS], double of_mean[TL_FIELD_SUMS]);
