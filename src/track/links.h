/* links.h: tags that name other runs by their ids on the server. Whichever of two runs arrives second sets
 * them. */
#pragma once
#include "track/delivery.h"

/* Links the server's run with its parent, its forks and the runs that it replaces. */
void tl_links_deliver(tl_ctx *ctx, const tl_delivery *delivery);
