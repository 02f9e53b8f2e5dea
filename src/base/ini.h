/* ini.h: settings in the dialect of Python's configparser. Nothing of them reaches a message. */
#pragma once
#include "base/json.h"

/* Returns an object from each section's name to its settings, whose keys are in lower case. The indented
 * lines below a key without a value are settings within it, as AWS's tools have them: "s3.endpoint_url". */
json_t *tl_ini_parse(tl_ctx *ctx, const char *text);
/* A file that is absent, or not ours to read, has no sections. Refuses a file of over 1 MiB. */
json_t *tl_ini_read(tl_ctx *ctx, const char *path);
/* NULL if the section, which may be NULL, lacks the key or gives it no value. */
const char *tl_ini_value(const json_t *section, const char *key);
