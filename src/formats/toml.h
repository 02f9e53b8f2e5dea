/* toml.h: TOML 1.0 as JSON. Numbers, dates and times stay texts. Since a file of settings may hold passwords,
 * a message gives the line of a fault and never its content. */
#pragma once
#include "base/json.h"

/* The text ends in a NUL. Both return NULL after an error. */
json_t *tl_toml_parse(tl_ctx *ctx, const char *text);
json_t *tl_toml_read(tl_ctx *ctx, const char *path);
