/* prediff.h: describing the state dictionaries that PreDiff's own code saves, for tl-inspect. */
#pragma once
#include "base/json.h"

/* Call it after describing a path has failed. If that is one of PreDiff's files, or a folder with some, this
 * forgets the error, reads and checks every tensor, and describes them. Otherwise it returns NULL, and the
 * error stays. */
json_t *tl_inspect_prediff_instead(tl_ctx *ctx, const char *path);
