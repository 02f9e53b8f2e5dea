/* prefix.h: what lies under a prefix in S3, or in a folder of which a web server gives an index. */
#pragma once
#include "remote/markup.h"

/* What lies directly in the folder, hidden names too, sorted by name. It is empty if there is no such folder,
 * or no index of it. */
tl_listing tl_prefix_list(tl_ctx *ctx, const char *address);
/* Says that an object somewhere under the folder is about to be asked for. Where many are, S3's listing tells
 * their versions a thousand at a time. */
void tl_prefix_expect(tl_ctx *ctx, const char *folder, const char *address);
