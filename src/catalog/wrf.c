#include "catalog/wrf.h"

#include "base/date.h"
#include "base/text.h"

#include <math.h>

bool tl_wrf_is_output(const tl_store *store, const tl_array *variable)
{
    return tl_json_at(store->attributes, "MAP_PROJ") ||
           strstr(tl_json_string(store->attributes, "TITLE", ""), "OUTPUT FROM WRF") ||
           tl_array_axis(variable, "west_east") >= 0 || tl_array_axis(variable, "south_north") >= 0;
}

bool tl_wrf_along_grid(tl_ctx *ctx, const tl_array *variable)
{
    const char *standard = tl_array_text(variable, "standard_name"), *name = tl_lower(ctx, variable->name);
    const char *words =
        tl_format(ctx, "%s %s", tl_array_text(variable, "description"), tl_array_text(variable, "long_name"));
    bool turned = tl_after(standard, "eastward_") || tl_after(standard, "northward_") ||
                  strcasestr(words, "earth") || tl_among(name, "uas vas") || tl_after(name, "umet") ||
                  tl_after(name, "vmet") || tl_after(name, "uvmet");
    return !turned;
}

bool tl_wrf_has_buckets(const tl_store *store, const tl_array *variable)
{
    const tl_array *global = &(tl_array){.attributes = store->attributes};
    if (tl_among(variable->name, "RAINC RAINNC"))
        return tl_array_number(global, "BUCKET_MM", 0, -1) > 0;
    bool radiation = tl_after(variable->name, "ACSW") || tl_after(variable->name, "ACLW");
    return radiation && tl_array_number(global, "BUCKET_J", 0, -1) > 0;
}

double tl_wrf_start(tl_ctx *ctx, const tl_store *store)
{
    /* As in 2005-09-20_12:00:00. */
    char *text = tl_format(ctx, "%s", tl_json_string(store->attributes, "SIMULATION_START_DATE", ""));
    char *between = strchr(text, '_');
    if (between)
        *between = 'T';
    tl_period period;
    return tl_date_parse(text, &period) ? (double)period.first : NAN;
}
