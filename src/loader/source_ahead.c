#include "loader/source_ahead.h"

#include "remote/version.h"

#include <string.h>

/* Asks for one term of the variables' sums, of which term 0 is the state's own date. Returns false if no
 * variable has that term. Sums with another period than the first are left to their reading. */
static bool ask_for_term(const tl_source *source, int part, int64_t time, int term)
{
    const tl_dataset *dataset = tl_source_dataset(source, part);
    size_t n_stretches = tl_stretches(dataset->n_points);
    tl_ctx own = {0};
    bool *wanted = TL_NEW(&own, bool, dataset->n_fields * n_stretches);
    const tl_variable_map *first = NULL;
    for (int v = 0; v < source->variables->count; v++) {
        const tl_variable_map *map = &source->maps[part][v];
        if (map->field < 0 || (term > 0 && (term >= map->terms || (first && map->period != first->period))))
            continue;
        first = first ? first : map;
        memset(wanted + (size_t)map->field * n_stretches, true, n_stretches);
    }

    ptrdiff_t date = first ? tl_dataset_date(dataset, time - term * first->period) : -1;
    if (date >= 0)
        tl_dataset_ahead(dataset, (tl_dataset_request){.date = (size_t)date, .wanted = wanted});
    tl_ctx_close(&own);
    return first != NULL;
}

void tl_source_part_ahead(const tl_source *source, int part, int64_t time)
{
    if (!tl_version_any() || !tl_source_dataset(source, part))
        return;
    int term = 0;
    while (ask_for_term(source, part, time, term))
        term++;
}

void tl_source_ahead(const tl_source *source, int64_t time)
{
    for (int part = 0; part < TL_PARTS; part++)
        tl_source_part_ahead(source, part, time);
}
