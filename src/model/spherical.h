/* spherical.h: the transform to spherical harmonics. transform.h calls these for that kind. */
#pragma once
#include "model/transform.h"

tl_transform_cost tl_spherical_cost(const tl_transform *transform);
void tl_spherical_prepare(tl_ctx *ctx, tl_transform *transform, ts_device device);
/* The coefficients are [field, order x degree], with zeros where the order is above the degree. */
tl_tensor tl_spherical_apply(tl_ctx *ctx, const tl_transform *transform, tl_tensor fields);
