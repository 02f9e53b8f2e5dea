/* overwrite.h: which files a command may replace. It may replace its own earlier output, anything else needs
 * --overwrite, and an input is never replaced. docs/outputs.md has the rules. */
#pragma once
#include "base/file.h"

typedef struct tl_overwrite tl_overwrite;

typedef struct {
    const char *what; /* such as "a forecast" */
    /* Whether the regular file is one that this command wrote, and unchanged as far as its content tells. An
     * error counts as false. NULL for a dataset, which is a folder and always needs --overwrite. */
    bool (*is_earlier)(tl_ctx *ctx, const char *path, const void *payload);
    const void *payload;
} tl_output_kind;

#define TL_DATASET_KIND ((tl_output_kind){.what = "a Zarr dataset"})

/* `asked` is whether --overwrite was given. */
tl_overwrite *tl_overwrite_new(tl_ctx *ctx, bool asked);
bool tl_overwrite_asked(const tl_overwrite *overwrite);
/* Names an input: a file, a folder with all in it, or a pattern. A file of a run stands for the whole run.
 * NULL, and what does not exist, are passed over. All inputs must be named before the first check. */
void tl_overwrite_add_input(tl_ctx *ctx, tl_overwrite *overwrite, const char *input);
/* Fails unless the command may write this path, and can. Writes nothing. */
void tl_overwrite_check(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind);
/* The same for an output that is a Zarr store, so that is_earlier is asked about a folder too. */
void tl_overwrite_check_store(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind);
