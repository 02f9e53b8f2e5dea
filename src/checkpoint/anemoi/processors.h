/* processors.h: Anemoi's data.processors. processors.c has the normaliser's statistics and the imputers, and
 * post_processors.c the rest. */
#pragma once
#include "checkpoint/anemoi/import.h"

/* Classes, parted by spaces. A static imputer makes outputs missing where it has filled in the input. */
#define TL_STATIC_IMPUTERS "InputImputer ConstantImputer CopyImputer"
#define TL_DYNAMIC_IMPUTERS "DynamicInputImputer DynamicConstantImputer DynamicCopyImputer"
#define TL_POST_PROCESSORS                                                                                   \
    "Postprocessor NormalizedReluPostprocessor ConditionalZeroPostprocessor ConditionalNaNPostprocessor"

typedef struct {
    const char *name, *class;
    const json_t *methods; /* its config: from a method to the variables that have it */
} tl_processor;

/* In the order in which they run on inputs. */
typedef struct {
    tl_processor *items;
    size_t count;
} tl_processor_list;

/* A word or a number, as text; "none" if the processor leaves the variable alone. */
const char *tl_processors_method(tl_ctx *ctx, const json_t *methods, const char *variable);
/* For a processor that was made before the normaliser: fails if the file no longer has the statistics that it
 * saw. */
void tl_processors_require_own_statistics(tl_ctx *ctx, const tl_import *import, const char *processor,
                                          const char *variable);
tl_post_processors tl_processors_read_post(tl_ctx *ctx, const tl_import *import, tl_processor_list list,
                                           const tl_variable *variables, size_t count);
