/* chosen.h: a dataset of the variables that a user has chosen from files, which may lack some of them. */
#pragma once
#include "dataset/from_files.h"

typedef struct {
    tl_dataset *dataset; /* has the chosen variables, sorted by name */
    tl_dataset *files;   /* what it reads. That is the dataset itself, unless any variable is derived */
} tl_chosen;

/* As tl_from_files_new, but the variables of the choices may also be derived ones, and the set MLPP-47. Both
 * members are NULL after an error. */
tl_chosen tl_chosen_new(tl_ctx *ctx, tl_catalog *catalog, const char *path, tl_from_files_options choices);
/* Whether tl_chosen_new would derive a variable of this name. */
bool tl_chosen_derives(tl_ctx *ctx, tl_catalog *catalog, const char *path, const char *name);
