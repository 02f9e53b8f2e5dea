/* movie.h: a nowcast's animation, which runs through the context and on into the leads. */
#pragma once
#include "nowcast/products/panels.h"

/* The rows of the panels stand side by side, and each begins with the context. It publishes the draft as GIF,
 * sealed in the command's name. */
void tl_movie_publish(tl_ctx *ctx, const tl_panels *panels, tl_draft *draft, const char *command);
