/* definition_operations.h: what a definition does to its stored data, read from its text alone. */
#pragma once
#include "dataset/views/definition.h"

/* The keys under which a mapping has further datasets. */
#define TL_MEMBER_KEYS "dataset datasets dataset_config " TL_COMBINING_KEYS

typedef struct {
    const char *key; /* that the members stand under; "dataset" for a bare list */
    json_t *list;    /* NULL for a leaf */
} tl_members_of;

/* The datasets that a list or a mapping combines, or the one that it acts on. */
tl_members_of tl_definition_members(tl_ctx *ctx, const json_t *definition);
/* The outermost operation with one of the keys, which spaces part, as a mapping of its own. NULL if there is
 * none. */
json_t *tl_definition_find(tl_ctx *ctx, const json_t *definition, const char *keys);
/* The definition under a mapping of further operations, which may be empty. */
json_t *tl_definition_under(tl_ctx *ctx, const json_t *definition, const json_t *operations);
/* The text that tl_definition_parse reads back. */
const char *tl_definition_text(tl_ctx *ctx, const json_t *definition);

/* How the points come about: the leaf of the first member, and a list with a mapping for each operation that
 * leaves out points, in the order in which they apply. */
typedef struct {
    json_t *leaf, *operations;
} tl_point_history;

tl_point_history tl_definition_points(tl_ctx *ctx, const json_t *definition);
/* An object with an entry for each variable that is renamed or rescaled, under its final name. The entry has
 * the `stored` name, and the list of its `rescales` in the order in which they apply. */
json_t *tl_definition_variables(tl_ctx *ctx, const json_t *definition);
