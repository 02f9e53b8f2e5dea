#include "nowcast/radar/grib_store.h"

#include "base/text.h"
#include "catalog/catalog.h"
#include "formats/overlay.h"

enum { MINUTE = 60, HOUR = 3600 };

/* A product of NOAA's Multi-Radar Multi-Sensor system. ecCodes does not know its local table, and its
 * messages give a sum as an instant. */
typedef struct {
    const char *parameter, *name, *units;
    int period; /* of a sum, in seconds */
} mrms_product;

static const mrms_product mrms_products[] = {
    {"param209.3.57", "ReflectivityAtLowestAltitude", "dBZ", 0},
    {"param209.3.58", "MergedReflectivityAtLowestAltitude", "dBZ", 0},
    {"param209.6.1", "PrecipRate", "mm/h", 0},
    {"param209.6.2", "RadarOnly_QPE_01H", "mm", HOUR},
    {"param209.6.3", "RadarOnly_QPE_03H", "mm", 3 * HOUR},
    {"param209.6.30", "MultiSensor_QPE_01H_Pass1", "mm", HOUR},
    {"param209.6.31", "MultiSensor_QPE_03H_Pass1", "mm", 3 * HOUR},
    {"param209.6.37", "MultiSensor_QPE_01H_Pass2", "mm", HOUR},
    {"param209.6.38", "MultiSensor_QPE_03H_Pass2", "mm", 3 * HOUR},
    {"param209.6.45", "RadarOnly_QPE_15M", "mm", 15 * MINUTE},
    {"param209.8.8", "SeamlessHSR", "dBZ", 0},
    {"param209.10.0", "MergedReflectivityQCComposite", "dBZ", 0},
    {"param209.11.0", "MergedBaseReflectivityQC", "dBZ", 0},
    {"param209.11.1", "MergedReflectivityComposite", "dBZ", 0}};

static mrms_product product_of(const tl_field_series *series)
{
    for (size_t i = 0; i < TL_COUNT(mrms_products); i++)
        if (tl_series_answers(series, mrms_products[i].parameter))
            return mrms_products[i];

    /* ecCodes gives reflectivity in plain decibels. */
    const char *units = series->identity.units;
    return (mrms_product){.name = series->name, .units = tl_equal(units, "dB") ? "dBZ" : units};
}

/* Its arrays are the series of the catalog, as [time, row, column]. */
typedef struct {
    tl_store store;
    tl_catalog *catalog;
} field_store;

/* The reader of composites asks for one whole frame at a time. */
static void read_frame(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab,
                       double *values)
{
    tl_catalog *catalog = ((field_store *)store)->catalog;
    const tl_field_series *series = &catalog->series[array - store->arrays];
    tl_catalog_read(ctx, catalog, &series->records[slab->start[0]], values);
}

/* Why the file's fields are no frames of one composite, or NULL. */
static const char *objection(tl_ctx *ctx, const tl_catalog *catalog, tl_composite_sources sources)
{
    if (catalog->takes_forecasts && sources == TL_OBSERVATIONS_ONLY)
        return "it is one of tlkit's own forecasts, which are no observations; to read it on purpose, name "
               "the "
               "file itself";
    for (size_t i = 0; i < catalog->n_lattices; i++) {
        const tl_lattice *a = catalog->lattices, *b = &catalog->lattices[i];
        if (b->problem)
            return b->problem;
        if (!b->mapping)
            return "its points are not evenly spaced in rows and columns; interpolate it to such a grid";
        if (a != b)
            return "its fields lie on several grids; split it with grib_copy";
    }

    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        for (const tl_field_record *record = s->records; record < s->records + s->count; record++) {
            if (record->time == TL_TIMELESS)
                return tl_format(ctx, "its field %s has no time", s->name);
            if (record->member != s->records->member)
                return "it has several members; copy one of them with grib_copy";
        }
    return NULL;
}

static tl_array field_of(tl_ctx *ctx, const tl_field_series *series, const tl_lattice *grid,
                         const char *wanted)
{
    mrms_product product = product_of(series);
    json_t *attributes =
        tl_json_own(ctx, json_pack("{ss ss}", "units", product.units, "grid_mapping", "crs"));
    if (product.period > 0 || tl_equal(series->identity.parameter, "tp"))
        json_object_set_new(attributes, "standard_name", json_string("precipitation_amount"));

    bool is_wanted = wanted && tl_series_answers(series, wanted);
    return (tl_array){.name = is_wanted ? wanted : product.name,
                      .rank = 3,
                      .dimensions = {tl_format(ctx, "time of %s", series->name), grid->x_is_slow ? "x" : "y",
                                     grid->x_is_slow ? "y" : "x"},
                      .shape = {series->count, grid->rows, grid->columns},
                      .type = TL_F64,
                      .attributes = attributes};
}

static void add_times(tl_ctx *ctx, tl_store *store, const tl_field_series *series, const char *dimension)
{
    double *times = TL_NEW(ctx, double, series->count),
           *bounds = TL_NEW(ctx, double, 2 * series->count);
    int period = product_of(series).period;
    for (size_t i = 0; i < series->count; i++) {
        const tl_field_record *record = &series->records[i];
        times[i] = bounds[2 * i + 1] = (double)record->time;
        bounds[2 * i] = times[i] - (record->span > 0 ? record->span : period);
    }

    tl_array ends = {.name = tl_format(ctx, "bounds of %s", series->name),
                     .rank = 2,
                     .dimensions = {dimension, "ends"},
                     .shape = {series->count, 2}};
    tl_overlay_set(store, ends, bounds);
    tl_overlay_set_axis(ctx, store, dimension, dimension,
                        json_pack("{ss ss}", "units", "seconds since 1970-01-01", "bounds", ends.name), times,
                        series->count);
}

static void add_axis(tl_ctx *ctx, tl_store *store, const char *name, const char *units, double first,
                     double step, size_t count)
{
    double *values = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        values[i] = first + step * (double)i;
    tl_overlay_set_axis(ctx, store, name, name, json_pack("{ss}", "units", units), values, count);
}

static void add_map(tl_ctx *ctx, tl_store *store, const tl_lattice *grid)
{
    const char *kind = tl_json_string(grid->mapping, "grid_mapping_name", "");
    const char *units = tl_among(kind, TL_CF_GEOGRAPHIC " " TL_CF_ROTATED) ? "degrees" : "m";
    double left = tl_equal(kind, TL_CF_GEOGRAPHIC) ? remainder(grid->first.x, 360) : grid->first.x;
    add_axis(ctx, store, "x", units, left, grid->step.x, grid->x_is_slow ? grid->rows : grid->columns);
    add_axis(ctx, store, "y", units, grid->first.y, grid->step.y,
             grid->x_is_slow ? grid->columns : grid->rows);
    tl_overlay_set(store, (tl_array){.name = "crs", .attributes = grid->mapping}, TL_NEW(ctx, double, 1));
}

tl_store *tl_radar_grib_store(tl_ctx *ctx, tl_composite *c, const char *wanted, tl_composite_sources sources)
{
    /* A catalog's notes are about datasets. */
    FILE *log = ctx->log;
    ctx->log = NULL;
    tl_catalog *catalog = tl_catalog_open_unplaced(ctx, c->path);
    ctx->log = log;
    c->foreign = catalog ? objection(ctx, catalog, sources) : NULL;
    if (!catalog || c->foreign)
        return NULL;

    size_t count = catalog->n_series;
    field_store *fields = TL_NEW(ctx, field_store, 1);
    *fields = (field_store){
        .store = {.arrays = TL_NEW(ctx, tl_array, count), .count = count, .read = read_frame},
        .catalog = catalog};
    for (size_t s = 0; s < count; s++)
        fields->store.arrays[s] = field_of(ctx, &catalog->series[s], catalog->lattices, wanted);

    enum { ARRAYS_OF_MAP = 3, ARRAYS_OF_TIMES = 2 };
    tl_store *store = tl_overlay_new(ctx, &fields->store, ARRAYS_OF_MAP + ARRAYS_OF_TIMES * count);
    add_map(ctx, store, catalog->lattices);
    for (size_t s = 0; s < count; s++)
        add_times(ctx, store, &catalog->series[s], store->arrays[s].dimensions[0]);
    return store;
}
