/* The atmosphere gives pressure, wind and temperature aloft. Surface fields are derived from them and the
 * terrain, whose ridges only the regional dataset has. */
#include "simulate/planet.h"

#include "base/date.h"
#include "base/file.h"
#include "dataset/forcings.h"
#include "dataset/writer.h"
#include "plot/map_view.h"
#include "simulate/atmosphere.h"

enum {
    MSL,
    Z_500,
    T_850,
    U_10,
    V_10,
    T_2,
    TP,
    Z,
    LSM,
    COS_LATITUDE,
    SIN_LATITUDE,
    INSOLATION,
    COS_TIME,
    SIN_TIME,
    FIELDS
};
enum { DAY = 86400, STEP = 6 * 3600, SPIN_UP_DAYS = 40 };

/* Z and the fields after it are forcings. */
static const struct {
    const char *name, *units;
} variables[FIELDS] = {
    [MSL] = {"msl", "Pa"},
    [Z_500] = {"z_500", "m2 s-2"},
    [T_850] = {"t_850", "K"},
    [U_10] = {"10u", "m s-1"},
    [V_10] = {"10v", "m s-1"},
    [T_2] = {"2t", "K"},
    [TP] = {"tp", "m"},
    [Z] = {"z", "m2 s-2"},
    [LSM] = {"lsm", "1"},
    [COS_LATITUDE] = {"cos_latitude", "1"},
    [SIN_LATITUDE] = {"sin_latitude", "1"},
    [INSOLATION] = {"insolation", "1"},
    [COS_TIME] = {"cos_local_time", "1"},
    [SIN_TIME] = {"sin_local_time", "1"},
};

/* The height in metres, which is negative at sea. */
static double relief(double latitude, double longitude)
{
    static const struct {
        double latitude, longitude, radius; /* degrees */
        double height;
    } highlands[] = {{46, 14, 11, 1700},   {35, 90, 20, 3000}, {42, 250, 17, 2300},
                     {-25, 295, 15, 2200}, {-5, 25, 22, 1200}, {-28, 135, 14, 1000}};

    double height = -400;
    for (size_t i = 0; i < TL_COUNT(highlands); i++) {
        tl_vec summit = tl_unit(TL_RADIANS(highlands[i].latitude), TL_RADIANS(highlands[i].longitude));
        double distance = tl_chord(tl_unit(latitude, longitude), summit) / TL_RADIANS(highlands[i].radius);
        height += highlands[i].height * exp(-distance * distance);
    }
    return height;
}

static double coarse_terrain(double latitude, double longitude)
{
    return fmax(relief(latitude, longitude), 0);
}

/* With ridges and valleys about 500 km apart. */
static double fine_terrain(double latitude, double longitude)
{
    double base = relief(latitude, longitude);
    double ridges =
        sin(75 * latitude + 2 * sin(17 * longitude)) * cos(52 * longitude + 1.5 * sin(23 * latitude));
    return fmax(base + 0.55 * (base + 400) * ridges, 0);
}

typedef struct {
    double latitude, longitude; /* radians */
    double height;              /* metres */
    double east_slope, north_slope;
} site;

static site site_at(tl_terrain *terrain, double latitude, double longitude)
{
    const double step = 1e-4, metres = 2 * step * TL_EARTH_KM * 1000;
    double east_rise = terrain(latitude, longitude + step) - terrain(latitude, longitude - step);
    double north_rise = terrain(latitude + step, longitude) - terrain(latitude - step, longitude);
    return (site){.latitude = latitude,
                  .longitude = longitude,
                  .height = terrain(latitude, longitude),
                  .east_slope = east_rise / (metres * cos(latitude)),
                  .north_slope = north_rise / metres};
}

/* What the atmosphere gives at a point: the two streamfunctions, and the derivatives of the lower one. */
enum { PSI_UPPER, PSI_LOWER, PSI_NORTHWARD, PSI_EASTWARD, FLOWS };

/* One of the two datasets. */
typedef struct {
    tl_rings rings;
    tl_dataset layout;
    tl_writer *writer;
    site *sites;   /* [point] */
    double *flow;  /* [FLOWS, point] */
    float *values; /* [FIELDS, point] */
} output;

static void derive_forcings(site s, const tl_moment *moment, double values[FIELDS])
{
    values[Z] = 9.81 * s.height;
    values[LSM] = s.height > 0;
    values[COS_LATITUDE] = cos(s.latitude);
    values[SIN_LATITUDE] = sin(s.latitude);
    values[INSOLATION] = tl_forcing_named("insolation")(moment, s.latitude, s.longitude);
    values[COS_TIME] = cos(moment->day + s.longitude);
    values[SIN_TIME] = sin(moment->day + s.longitude);
}

/* The forcings must be set. */
static void derive_weather(site s, const double flow[FLOWS], double values[FIELDS])
{
    /* Geostrophic balance turns a streamfunction into a geopotential. */
    double to_geopotential = 2 * sin(s.latitude) * TL_SPEED * TL_SPEED;
    values[MSL] = 101325 + 1.2 * to_geopotential * flow[PSI_LOWER];
    values[Z_500] = 57000 + to_geopotential * (flow[PSI_UPPER] + flow[PSI_LOWER]) / 2;
    values[T_850] = 292 + to_geopotential * (flow[PSI_UPPER] - flow[PSI_LOWER]) / 400;

    /* Land slows the wind and follows the sun, and mountains are windy and cold. */
    double land = values[LSM], exposure = 0.8 - 0.35 * land + s.height / 4000;
    double u = -flow[PSI_NORTHWARD] * TL_SPEED, v = flow[PSI_EASTWARD] * TL_SPEED;
    values[U_10] = exposure * u;
    values[V_10] = exposure * v;
    values[T_2] = values[T_850] + 9 - 0.0065 * s.height + land * (9 * values[INSOLATION] - 3);

    /* Rain falls where air moves up a slope or towards the pole, more so in warm air. */
    double ascent = u * s.east_slope + v * s.north_slope + 0.002 * v * sin(s.latitude) - 0.004;
    values[TP] = 0.15 * fmax(ascent, 0) * exp((values[T_850] - 285) / 16);
}

static void write_date(tl_ctx *ctx, const output *out, const tl_spectrum psi[TL_LAYERS], int64_t time)
{
    size_t count = out->rings.n_points;
    tl_harmonics_synthesise(&out->rings, &psi[TL_UPPER], TL_VALUE, out->flow + PSI_UPPER * count);
    tl_harmonics_synthesise(&out->rings, &psi[TL_LOWER], TL_VALUE, out->flow + PSI_LOWER * count);
    tl_harmonics_synthesise(&out->rings, &psi[TL_LOWER], TL_NORTHWARD, out->flow + PSI_NORTHWARD * count);
    tl_harmonics_synthesise(&out->rings, &psi[TL_LOWER], TL_EASTWARD, out->flow + PSI_EASTWARD * count);

    tl_moment moment = tl_moment_at(time);
    for (size_t i = 0; i < count; i++) {
        double flow[FLOWS], values[FIELDS];
        for (size_t f = 0; f < FLOWS; f++)
            flow[f] = out->flow[f * count + i];
        derive_forcings(out->sites[i], &moment, values);
        derive_weather(out->sites[i], flow, values);
        for (size_t f = 0; f < FIELDS; f++)
            out->values[f * count + i] = (float)values[f];
    }
    tl_writer_append(ctx, out->writer, out->values);
}

/* The output has its rings, and a layout without points. */
static void open_output(tl_ctx *ctx, output *out, const char *path, tl_terrain *terrain)
{
    size_t count = out->rings.n_points;
    out->layout.path = path;
    out->layout.n_points = count;
    out->layout.latitudes = TL_NEW(ctx, double, count);
    out->layout.longitudes = TL_NEW(ctx, double, count);
    out->sites = TL_NEW(ctx, site, count);
    out->flow = TL_NEW(ctx, double, FLOWS * count);
    out->values = TL_NEW(ctx, float, FIELDS * count);

    size_t point = 0;
    for (const tl_ring *ring = out->rings.rings; ring < out->rings.rings + out->rings.n_rings; ring++) {
        for (size_t column = 0; column < ring->count; column++) {
            double longitude = ring->first_longitude + (double)column * ring->spacing;
            out->layout.latitudes[point] = TL_DEGREES(ring->latitude);
            out->layout.longitudes[point] = fmod(TL_DEGREES(longitude) + 360, 360);
            out->sites[point] = site_at(terrain, ring->latitude, longitude);
            point++;
        }
    }
    out->writer = tl_writer_new(ctx, &out->layout);
}

/* The dates and the fields, which both datasets share. */
static tl_dataset common_layout(tl_ctx *ctx, int days)
{
    const int64_t first = 978307200; /* 2001-01-01 */
    tl_dataset layout = {
        .n_fields = FIELDS, .n_members = 1, .n_dates = (size_t)days * (DAY / STEP), .frequency = STEP};
    layout.attributes = tl_json_own(ctx, json_pack("{ss}", "description",
                                                   TL_SIMULATED_PLANET
                                                   ": a two-layer "
                                                   "quasi-geostrophic planet made by tl-dataset simulate."));

    layout.dates = TL_NEW(ctx, int64_t, layout.n_dates);
    for (size_t d = 0; d < layout.n_dates; d++)
        layout.dates[d] = first + (int64_t)d * STEP;

    layout.fields = TL_NEW(ctx, tl_field, FIELDS);
    for (int f = 0; f < FIELDS; f++)
        layout.fields[f] = (tl_field){
            .name = variables[f].name, .meaning = {.units = variables[f].units}, .forcing = f >= Z};
    return layout;
}

/* The region is 24 degrees tall, with its centre at 47 N. It has no rings after an error. */
static output region_of(tl_ctx *ctx, tl_planet_options simulation, tl_dataset layout)
{
    double spacing = TL_RADIANS(24.0) / (simulation.rows - 1);
    if (!tl_require(ctx, spacing * simulation.columns < M_PI,
                    "the region would span over 180 degrees of longitude; give fewer columns or more rows"))
        return (output){0};

    double north = TL_RADIANS(59.0);
    double west = TL_RADIANS((double)simulation.longitude) - spacing * (simulation.columns - 1) / 2;
    layout.rows = (size_t)simulation.rows;
    layout.columns = (size_t)simulation.columns;
    return (output){.rings = tl_harmonics_box_rings(ctx, north, west, spacing, layout.rows, layout.columns),
                    .layout = layout};
}

json_t *tl_planet_simulate(tl_ctx *ctx, const char *folder, tl_planet_options simulation)
{
    tl_dataset layout = common_layout(ctx, simulation.days);
    output region = region_of(ctx, simulation, layout);
    const char *global_path = tl_format(ctx, "%s/global.zarr", folder);
    const char *region_path = tl_format(ctx, "%s/region.zarr", folder);
    tl_overwrite_check(ctx, simulation.overwrite, global_path, TL_DATASET_KIND);
    tl_overwrite_check(ctx, simulation.overwrite, region_path, TL_DATASET_KIND);
    if (!tl_ok(ctx))
        return NULL;

    output globe = {.rings = tl_harmonics_gaussian_rings(ctx, simulation.octahedral, 0), .layout = layout};
    open_output(ctx, &globe, global_path, coarse_terrain);
    open_output(ctx, &region, region_path, fine_terrain);

    tl_note(ctx, "simulating %d days after a spin-up of %d", simulation.days, SPIN_UP_DAYS);
    tl_atmosphere *atmosphere = tl_atmosphere_new(ctx, simulation.seed, coarse_terrain);
    for (size_t d = 0; tl_ok(ctx) && d < layout.n_dates; d++) {
        tl_spectrum psi[TL_LAYERS];
        tl_atmosphere_advance(atmosphere, d == 0 ? SPIN_UP_DAYS * DAY : STEP);
        tl_atmosphere_streamfunction(atmosphere, psi);
        write_date(ctx, &globe, psi, layout.dates[d]);
        write_date(ctx, &region, psi, layout.dates[d]);
    }

    bool replace = tl_overwrite_asked(simulation.overwrite);
    tl_writer_publish(ctx, globe.writer, replace);
    tl_writer_publish(ctx, region.writer, replace);

    tl_label first = tl_date_label(layout.dates[0]), last = tl_date_label(layout.dates[layout.n_dates - 1]);
    return tl_json_own(ctx, json_pack("{ss ss ss ss sb}", "global", global_path, "region", region_path,
                                      "first", first.text, "last", last.text, "simulated", true));
}
