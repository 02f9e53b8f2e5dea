/* definition_dates.h: the dates that a definition selects, and the same definition with all dates. */
#pragma once
#include "base/date.h"
#include "base/json.h"

/* An end is loose if something limits it that is no date, such as 80%. */
typedef struct {
    tl_period period;
    bool loose_first, loose_last;
} tl_selected_dates;

#define TL_ALL_DATES ((tl_selected_dates){.period = {INT64_MIN, INT64_MAX}})

/* Narrows the dates by Anemoi's `start` and `end`, either of which may be NULL. */
void tl_selected_dates_narrow(tl_ctx *ctx, tl_selected_dates *dates, const json_t *start, const json_t *end);
/* Narrows them by every start and end in the definition. */
void tl_definition_narrow_dates(tl_ctx *ctx, tl_selected_dates *dates, const json_t *definition);
/* The longest of its `frequency` values, in seconds; 0 if it has none. */
int64_t tl_definition_frequency(tl_ctx *ctx, const json_t *definition);

enum { TL_WITHOUT_START = 1, TL_WITHOUT_END = 2, TL_WITHOUT_FREQUENCY = 4 };
enum { TL_WITHOUT_PERIOD = TL_WITHOUT_START | TL_WITHOUT_END };

/* A copy without these limits. Those stay that make the members of a `concat` or of a bare list fit together.
 */
json_t *tl_definition_widen(tl_ctx *ctx, const json_t *definition, unsigned without);
