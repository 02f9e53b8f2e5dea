/* The files part the globe into square bins, row by row from the north pole and from Greenwich. A bin has
 * segments, each of which is a piece of one polygon. */
#include "plot/coasts.h"

#include "base/path.h"
#include "base/text.h"
#include "formats/store.h"

/* A segment's word has its number of points from bit 9 on, and its level in bits 6 to 8. */
enum { POINTS_SHIFT = 9, LEVEL_SHIFT = 6, LEVEL_MASK = 7 };
/* Antarctica has two shores, of which the ice front is drawn. */
enum { GROUNDING_LINE = 6 };
/* A point's offsets from the south-west corner of its bin are unsigned 16-bit shares of the bin's side. */
enum { WHOLE_SIDE = 65535 };
enum { MOST_VALUES = 1 << 24 };

typedef struct {
    const double *values;
    size_t count;
} column;

typedef struct {
    double bin_degrees;
    column first_segment, n_segments;     /* [bin] */
    column word, first_point, polygon_of; /* [segment] */
    column area_km2;                      /* [polygon]; below 0 for a wide river */
    column east, north;                   /* [point] */
} shorelines;

/* The values are taken as they are stored, since an offset may equal netCDF's fill value. */
static column read_column(tl_ctx *ctx, tl_store *store, const char *name)
{
    const tl_array *array = tl_ok(ctx) ? tl_store_array(store, name) : NULL;
    if (!tl_require(ctx, array && array->rank == 1 && array->shape[0] <= MOST_VALUES, "it lacks GSHHG's %s",
                    name))
        return (column){0};

    double *values = TL_NEW(ctx, double, array->shape[0]);
    store->read(ctx, store, array, &(tl_slab){.count = {array->shape[0]}}, values);
    return (column){.values = values, .count = array->shape[0]};
}

/* A value that counts or points at others. It is 0 after an error. */
static size_t whole_at(tl_ctx *ctx, column c, size_t index)
{
    bool is_sound = index < c.count && c.values[index] >= 0 && c.values[index] <= INT32_MAX;
    return tl_require(ctx, is_sound, "it is damaged") ? (size_t)c.values[index] : 0;
}

static shorelines read_shorelines(tl_ctx *ctx, const char *path)
{
    tl_store *store = tl_netcdf_open(ctx, path);
    shorelines s = {0};
    s.bin_degrees = (double)whole_at(ctx, read_column(ctx, store, "Bin_size_in_minutes"), 0) / 60;
    s.first_segment = read_column(ctx, store, "Id_of_first_segment_in_a_bin");
    s.n_segments = read_column(ctx, store, "N_segments_in_a_bin");
    s.word = read_column(ctx, store, "Embedded_npts_levels_exit_entry_for_a_segment");
    s.first_point = read_column(ctx, store, "Id_of_first_point_in_a_segment");
    s.polygon_of = read_column(ctx, store, "Id_of_GSHHS_ID");
    s.area_km2 = read_column(ctx, store, "The_km_squared_area_of_polygons");
    s.east = read_column(ctx, store, "Relative_longitude_from_SW_corner_of_bin");
    s.north = read_column(ctx, store, "Relative_latitude_from_SW_corner_of_bin");
    tl_check(ctx, s.bin_degrees >= 1 && s.bin_degrees <= 90 && s.east.count == s.north.count,
             "it is damaged");
    return s;
}

/* The south-west corner of a bin, in degrees. */
typedef struct {
    double south, west;
} corner;

static double offset_degrees(const shorelines *s, double stored)
{
    return (stored < 0 ? stored + WHOLE_SIDE + 1 : stored) / WHOLE_SIDE * s->bin_degrees;
}

static void trace_segment(tl_ctx *ctx, const shorelines *s, const tl_coast_request *request, corner bin,
                          size_t segment)
{
    size_t word = whole_at(ctx, s->word, segment), polygon = whole_at(ctx, s->polygon_of, segment);
    size_t first = whole_at(ctx, s->first_point, segment), count = word >> POINTS_SHIFT;
    if (!tl_require(ctx, polygon < s->area_km2.count && first + count <= s->east.count, "it is damaged"))
        return;
    bool is_large = s->area_km2.values[polygon] >= 4 * request->pixel_km * request->pixel_km;
    if (!is_large || (word >> LEVEL_SHIFT & LEVEL_MASK) == GROUNDING_LINE)
        return;

    tl_scope scope = tl_scope_open(ctx);
    tl_vec *places = TL_NEW(ctx, tl_vec, count);
    for (size_t i = 0; i < count; i++)
        places[i] = tl_unit(TL_RADIANS(bin.south + offset_degrees(s, s->north.values[first + i])),
                            TL_RADIANS(bin.west + offset_degrees(s, s->east.values[first + i])));
    request->draw(places, count, request->payload);
    tl_scope_close(ctx, scope);
}

static void trace_bins(tl_ctx *ctx, const shorelines *s, const tl_coast_request *request)
{
    double side = s->bin_degrees;
    size_t across = (size_t)lround(360 / side);
    for (size_t b = 0; tl_ok(ctx) && b < s->first_segment.count; b++) {
        size_t row = b / across;
        corner bin = {.south = 90 - (double)(row + 1) * side, .west = (double)(b % across) * side};
        tl_vec middle = tl_unit(TL_RADIANS(bin.south + side / 2), TL_RADIANS(bin.west + side / 2));
        if (tl_chord(middle, request->middle) > request->radius + TL_RADIANS(side))
            continue;

        size_t first = whole_at(ctx, s->first_segment, b), count = whole_at(ctx, s->n_segments, b);
        for (size_t segment = first; tl_ok(ctx) && segment < first + count; segment++)
            trace_segment(ctx, s, request, bin, segment);
    }
}

/* GSHHG's crude, low and intermediate shores are good to 25, 5 and 1 km. */
static char resolution_for(double pixel_km)
{
    if (pixel_km >= 25)
        return 'c';
    return pixel_km >= 5 ? 'l' : 'i';
}

bool tl_coasts_trace(tl_ctx *ctx, const tl_coast_request *request)
{
    const char *named = tl_environment("TL_COASTLINES");
    const char *path = tl_format(ctx, "%s/binned_GSHHS_%c.nc", named ? named : TL_INSTALLED_COASTLINES,
                                 resolution_for(request->pixel_km));
    if (!tl_ok(ctx) || (!named && !tl_path_exists(path)))
        return false;

    tl_scope scope = tl_scope_open(ctx);
    shorelines s = read_shorelines(ctx, path);
    if (tl_ok(ctx))
        trace_bins(ctx, &s, request);
    bool is_traced = tl_ok(ctx);
    if (!is_traced)
        tl_note(ctx, "coasts      %s is not used: %s", path, tl_recover(ctx));
    tl_scope_close(ctx, scope);
    return is_traced;
}
