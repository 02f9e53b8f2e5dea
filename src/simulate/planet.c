/* The atmosphere gives pressure, wind and temperature aloft. Surface fields are derived from them and the
 * terrain, whose ridges only the regional dataset has. */
#include "simulate/planet.h"

#include "base/date.h"
#include "base/file.h"
#include "dataset/forcings.h"
#include "dataset/writer.h"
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
enum { STEP = 6 * 3600, SPIN_UP_DAYS = 40 };

static const char *const names[FIELDS][2] = {{"msl", "Pa"},
                                             {"z_500", "m2 s-2"},
                                             {"t_850", "K"},
                                             {"10u", "m s-1"},
                                             {"10v", "m s-1"},
                                             {"2t", "K"},
                                             {"tp", "m"},
                                             {"z", "m2 s-2"},
                                             {"lsm", "1"},
                                             {"cos_latitude", "1"},
                                             {"sin_latitude", "1"},
                                             {"insolation", "1"},
                                             {"cos_local_time", "1"},
                                             {"sin_local_time", "1"}};

/* Metres; negative at sea. */
static double relief(double latitude, double longitude)
{
    /* Latitude, longitude and radius in degrees, and height. */
    static const double highlands[][4] = {{46, 14, 11, 1700},   {35, 90, 20, 3000}, {42, 250, 17, 2300},
                                          {-25, 295, 15, 2200}, {-5, 25, 22, 1200}, {-28, 135, 14, 1000}};
    double height = -400;
    for (size_t i = 0; i < TL_COUNT(highlands); i++) {
        double distance = tl_chord(tl_unit(latitude, longitude),
                                   tl_unit(TL_RADIANS(highlands[i][0]), TL_RADIANS(highlands[i][1]))) /
                          TL_RADIANS(highlands[i][2]);
        height += highlands[i][3] * exp(-distance * distance);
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
    double latitude, longitude, height, east_slope, north_slope;
} site;

enum { PSI_UPPER, PSI_LOWER, WIND_EAST, WIND_NORTH, FLOWS };

typedef struct {
    tl_rings rings;
    tl_dataset layout;
    tl_writer *writer;
    site *sites;
    double *flow;  /* [FLOWS, point] */
    float *values; /* [FIELDS, point] */
} output;

static void derive(site s, const double flow[FLOWS], const tl_moment *moment, double v[FIELDS])
{
    /* From streamfunction to geopotential, by geostrophic balance. */
    double to_geopotential = 2 * sin(s.latitude) * TL_SPEED * TL_SPEED, land = s.height > 0;
    double u = -flow[WIND_EAST] * TL_SPEED, w = flow[WIND_NORTH] * TL_SPEED,
           exposure = 0.8 - 0.35 * land + s.height / 4000;
    double hour_angle = moment->day + s.longitude;
    v[COS_TIME] = cos(hour_angle);
    v[SIN_TIME] = sin(hour_angle);
    v[COS_LATITUDE] = cos(s.latitude);
    v[SIN_LATITUDE] = sin(s.latitude);
    v[INSOLATION] = tl_forcing_named("insolation")(moment, s.latitude, s.longitude);
    v[LSM] = land;
    v[Z] = 9.81 * s.height;
    v[MSL] = 101325 + 1.2 * to_geopotential * flow[PSI_LOWER];
    v[Z_500] = 57000 + to_geopotential * (flow[PSI_UPPER] + flow[PSI_LOWER]) / 2;
    v[T_850] = 292 + to_geopotential * (flow[PSI_UPPER] - flow[PSI_LOWER]) / 400;
    v[U_10] = exposure * u;
    v[V_10] = exposure * w;
    v[T_2] = v[T_850] + 9 - 0.0065 * s.height + land * (9 * v[INSOLATION] - 3);
    /* Rain falls where air moves up a slope or towards the pole, more so in warm air. */
    double ascent = u * s.east_slope + w * s.north_slope + 0.002 * w * sin(s.latitude) - 0.004;
    v[TP] = 0.15 * fmax(ascent, 0) * exp((v[T_850] - 285) / 16);
}

static void write_date(tl_ctx *ctx, const output *out, const tl_spectrum psi[TL_LAYERS], int64_t time)
{
    size_t count = out->rings.n_points;
    tl_moment moment = tl_moment_at(time);
    tl_synthesise(&out->rings, &psi[TL_UPPER], TL_VALUE, out->flow + PSI_UPPER * count);
    tl_synthesise(&out->rings, &psi[TL_LOWER], TL_VALUE, out->flow + PSI_LOWER * count);
    tl_synthesise(&out->rings, &psi[TL_LOWER], TL_NORTHWARD, out->flow + WIND_EAST * count);
    tl_synthesise(&out->rings, &psi[TL_LOWER], TL_EASTWARD, out->flow + WIND_NORTH * count);
    for (size_t i = 0; i < count; i++) {
        double flow[FLOWS], values[FIELDS];
        for (size_t f = 0; f < FLOWS; f++)
            flow[f] = out->flow[f * count + i];
        derive(out->sites[i], flow, &moment, values);
        for (size_t f = 0; f < FIELDS; f++)
            out->values[f * count + i] = (float)values[f];
    }
    tl_writer_append(ctx, out->writer, out->values);
}

static void open_output(tl_ctx *ctx, output *out, const char *path, double (*terrain)(double, double))
{
    const double step = 1e-4, metres = 2 * step * TL_EARTH_KM * 1000;
    size_t count = out->layout.n_points = out->rings.n_points, i = 0;
    out->layout.path = path;
    out->layout.latitudes = TL_NEW(ctx, double, count);
    out->layout.longitudes = TL_NEW(ctx, double, count);
    out->sites = TL_NEW(ctx, site, count);
    out->flow = TL_NEW(ctx, double, FLOWS * count);
    out->values = TL_NEW(ctx, float, FIELDS * count);
    for (const tl_ring *ring = out->rings.rings; ring < out->rings.rings + out->rings.n_rings; ring++) {
        for (size_t column = 0; column < ring->count; column++, i++) {
            double y = ring->latitude, x = ring->first_longitude + (double)column * ring->spacing;
            out->layout.latitudes[i] = TL_DEGREES(y);
            out->layout.longitudes[i] = fmod(TL_DEGREES(x) + 360, 360);
            out->sites[i] =
                (site){y, x, terrain(y, x), (terrain(y, x + step) - terrain(y, x - step)) / (metres * cos(y)),
                       (terrain(y + step, x) - terrain(y - step, x)) / metres};
        }
    }
    out->writer = tl_writer_new(ctx, &out->layout);
}

static tl_dataset common_layout(tl_ctx *ctx, int days)
{
    const int64_t first = 978307200; /* 2001-01-01 */
    tl_dataset layout = {.n_fields = FIELDS,
                         .n_members = 1,
                         .n_dates = (size_t)days * 4,
                         .fields = TL_NEW(ctx, tl_field, FIELDS),
                         .frequency = STEP};
    layout.attributes = tl_json_own(ctx, json_pack("{ss}", "description",
                                                   "Simulated, not real weather: a two-layer "
                                                   "quasi-geostrophic planet made by tl-dataset simulate."));
    layout.dates = TL_NEW(ctx, int64_t, layout.n_dates);
    for (size_t d = 0; d < layout.n_dates; d++)
        layout.dates[d] = first + (int64_t)d * STEP;
    for (int f = 0; f < FIELDS; f++)
        layout.fields[f] =
            (tl_field){.name = names[f][0], .meaning = {.units = names[f][1]}, .forcing = f >= Z};
    return layout;
}

json_t *tl_simulate(tl_ctx *ctx, const char *folder, tl_simulation simulation)
{
    tl_dataset layout = common_layout(ctx, simulation.days);
    double spacing = TL_RADIANS(24.0) / (simulation.rows - 1),
           west = TL_RADIANS(10.0) - spacing * (simulation.columns - 1) / 2;
    if (!tl_require(ctx, spacing * simulation.columns < M_PI,
                    "the region would span over 180 degrees of longitude; give fewer columns or more rows"))
        return NULL;
    output globe = {.rings = tl_gaussian_rings(ctx, simulation.octahedral, 0), .layout = layout};
    output region = {.rings = tl_box_rings(ctx, TL_RADIANS(59.0), west, spacing, (size_t)simulation.rows,
                                           (size_t)simulation.columns),
                     .layout = layout};
    region.layout.rows = (size_t)simulation.rows;
    region.layout.columns = (size_t)simulation.columns;

    const char *global_path = tl_format(ctx, "%s/global.zarr", folder),
               *region_path = tl_format(ctx, "%s/region.zarr", folder);
    tl_overwrite_check(ctx, simulation.overwrite, global_path, TL_DATASET_KIND);
    tl_overwrite_check(ctx, simulation.overwrite, region_path, TL_DATASET_KIND);
    if (!tl_ok(ctx))
        return NULL;

    open_output(ctx, &globe, global_path, coarse_terrain);
    open_output(ctx, &region, region_path, fine_terrain);
    tl_note(ctx, "simulating %d days after a spin-up of %d", simulation.days, SPIN_UP_DAYS);
    tl_atmosphere *atmosphere = tl_atmosphere_new(ctx, simulation.seed, coarse_terrain);
    for (size_t d = 0; tl_ok(ctx) && d < layout.n_dates; d++) {
        tl_spectrum psi[TL_LAYERS];
        tl_atmosphere_advance(atmosphere, d == 0 ? SPIN_UP_DAYS * 86400 : STEP);
        tl_atmosphere_streamfunction(atmosphere, psi);
        write_date(ctx, &globe, psi, layout.dates[d]);
        write_date(ctx, &region, psi, layout.dates[d]);
    }
    tl_writer_publish(ctx, globe.writer, tl_overwrite_asked(simulation.overwrite));
    tl_writer_publish(ctx, region.writer, tl_overwrite_asked(simulation.overwrite));
    return tl_json_own(ctx,
                       json_pack("{ss ss ss ss sb}", "global", globe.layout.path, "region",
                                 region.layout.path, "first", tl_date_label(layout.dates[0]).text, "last",
                                 tl_date_label(layout.dates[layout.n_dates - 1]).text, "simulated", true));
}
