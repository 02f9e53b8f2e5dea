/* kinds.h: the rows of model/kinds.h as the importer's allow-lists. */
#pragma once
#include "checkpoint/anemoi/rules.h"

/* Whether the class, without its module, is the kind's own or one of its aliases. */
bool tl_import_is_kind(const tl_kind *kind, const char *class);
/* The row that has this class, as a pointer to the table's own type; or NULL. */
const void *tl_import_kind(const tl_kind_table *table, const char *class);
/* Appends the kind's classes to a list that spaces part. */
const char *tl_import_add_classes(tl_ctx *ctx, const char *list, const tl_kind *kind);
/* Rules for arguments as tl_kind lists them, followed by `more`. Either may be NULL. */
const tl_rule *tl_import_argument_rules(tl_ctx *ctx, const char *arguments, const tl_rule *more);
