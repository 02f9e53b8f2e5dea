/* definition.h: the arguments of Anemoi's open_dataset, as JSON: a text, a list or a mapping. Its leaves are
 * the texts that name a dataset or a file. Nothing here opens a dataset. */
#pragma once
#include "base/json.h"

/* The keys whose value is a list of datasets to be combined. */
#define TL_COMBINING_KEYS "join concat merge ensemble grids cutout"

/* Whether the text is a mapping or a list in flow style, and not a path. */
bool tl_definition_is_inline(const char *text);
/* Whether the tree is a list, or a mapping with a key that names datasets. */
bool tl_definition_has_source(const json_t *tree);
/* Whether the path is a YAML or JSON file that holds such a tree. It never fails. */
bool tl_definition_is_file(tl_ctx *ctx, const char *path);
/* Returns the definition in a text of flow style, and any other text as a leaf. NULL after an error. */
json_t *tl_definition_parse(tl_ctx *ctx, const char *text);

/* Returns a new reference to what takes the place of a leaf, or NULL to keep the leaf. `key` is the key that
 * it stands under, such as "dataset", "join", "statistics", "area", or "mask" and "cache" for files. */
typedef json_t *tl_leaf_replacer(tl_ctx *ctx, const char *key, const char *leaf, void *payload);

/* Returns a copy with its leaves replaced, and without the keys whose values are null. */
json_t *tl_definition_replace(tl_ctx *ctx, const json_t *definition, tl_leaf_replacer *replace,
                              void *payload);
/* Returns the list of the leaves, each once. */
json_t *tl_definition_leaves(tl_ctx *ctx, const json_t *definition);

/* Where leaves are looked for. Zeroed, that is the working directory and Anemoi's search path. */
typedef struct {
    const char *base; /* the folder that relative paths start from; NULL for the working directory */
    /* A list of folders. A leaf that is not where it says is looked for there by its base name. */
    const json_t *folders;
    /* A leaf that is not found, or is remote, stays as it is written. Otherwise it is an error. */
    bool may_be_absent;
} tl_search;

/* Returns a copy whose leaves are absolute paths, and in which the content of each file that holds a
 * definition takes the place of its name. NULL after an error. */
json_t *tl_definition_locate(tl_ctx *ctx, const json_t *definition, tl_search search);
