/* sampler.h: a model's fields at stations, interpolated and corrected for height. */
#pragma once
#include "dataset/cutout.h"
#include "geo/bilinear.h"
#include "stations/options.h"
#include "stations/parameters.h"
#include "stations/sites.h"

typedef enum { TL_BILINEAR, TL_NEAREST_POINT, TL_NEAREST_LAND, TL_INTERPOLATIONS } tl_interpolation;

/* As the option --interpolation spells them. */
extern const char *const tl_interpolation_names[TL_INTERPOLATIONS];

typedef struct {
    tl_interpolation interpolation;
    double lapse_rate; /* by how many K the air is colder a metre higher */
} tl_sampler_method;

tl_sampler_method tl_sampler_method_of(tl_ctx *ctx, tl_station_options options);

typedef struct {
    tl_sampler_method method;
    const tl_sites *sites;
    tl_bilinear *cells; /* [site], which has no points if the model does not cover the site */
    /* [site]: the height of the model's ground in metres. Nothing is corrected where it is NaN. */
    float *ground;
} tl_sampler;

/* metres and land are [point of the grid], or NULL. Only the points that are forecast serve. */
tl_sampler tl_sampler_new(tl_ctx *ctx, tl_sampler_method method, const tl_sites *sites, const tl_cutout *grid,
                          const float *metres, const float *land);
/* field: [point of the grid]; values: [site]. */
void tl_sampler_interpolate(const tl_sampler *sampler, const float *field, float *values);
/* Takes values: [site] of a parameter, which may be NULL, from the model's ground to the stations'
 * elevations. temperatures: [site], in K and not corrected, or NULL for those of the standard atmosphere.
 * Where a height is unknown, a temperature stays as it is, and a surface pressure becomes NaN. */
void tl_sampler_correct(const tl_sampler *sampler, const tl_station_parameter *parameter,
                        const float *temperatures, float *values);

static inline tl_vec tl_site_place(const tl_station_site *site)
{
    return tl_unit(TL_RADIANS(site->latitude), TL_RADIANS(site->longitude));
}
