/* search_path.h: where Anemoi's settings say that datasets lie. Its file of secrets is never opened. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *file;      /* of the user's settings, which need not exist */
    const json_t *folders; /* [datasets] path */
    const json_t *named;   /* [datasets.named], from names to paths */
    bool finds_paths;      /* use_search_path_not_found: a path that is absent is taken for a name */
} tl_search_path;

/* Reads what anemoi-datasets reads: the user's settings.toml, and then ANEMOI_CONFIG_OVERRIDE_PATH. */
const tl_search_path *tl_search_path_read(tl_ctx *ctx);
/* Returns the absolute path or the remote address that the name stands for, or NULL. */
const char *tl_search_path_find(tl_ctx *ctx, const tl_search_path *search_path, const char *name);
/* The end of a message on a name that was not found; "" for what does not look like a name. */
const char *tl_search_path_advice(tl_ctx *ctx, const tl_search_path *search_path, const char *name);
