/* help.h: the settings as a command lists them. */
#pragma once
#include "recipe/table.h"

/* Which settings bear on a command. Zeroed, all do. Others are still accepted, so that one recipe serves all
 * commands. */
typedef struct {
    const char
        *keys; /* shell patterns with spaces between them, such as "global graph.*"; NULL for all keys */
    unsigned without; /* leave out the settings that have any of these properties */
} tl_setting_filter;

bool tl_help_shows(tl_ctx *ctx, tl_setting_filter filter, const tl_setting *setting);
/* A line for each of those settings, with its default. */
void tl_help_print_settings(tl_ctx *ctx, FILE *out, tl_setting_filter filter);
