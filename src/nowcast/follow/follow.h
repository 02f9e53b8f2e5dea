/* follow.h: a nowcast from each new frame that arrives in a folder. docs/nowcast-products.md has the rules.
 */
#pragma once
#include "nowcast/products/nowcast.h"

/* Follows the dataset of a nowcaster from tl_nowcaster_load, until a signal comes. Returns what tl-nowcast
 * --follow
 * --json prints, or NULL after an error. */
json_t *tl_follow(tl_ctx *ctx, const tl_nowcaster *loaded, tl_nowcast_request request);
