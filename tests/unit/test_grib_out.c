/* GRIB2 output, read back by ecCodes. */
#include "support.h"

#include "dataset/open.h"
#include "forecast/writers/grib_message.h"
#include "geo/grid_fit.h"

#include <eccodes.h>
#include <stdlib.h>

static const tl_variable temperature = {.name = "2t", .meaning = {.units = "K"}};
/* 2026-02-28T18 */
enum { START = 1772301600, HOUR = 3600 };

static void delete_message(void *message)
{
    codes_handle_delete(message);
}

static codes_handle *first_message(const char *path)
{
    int status = 0;
    codes_handle *message =
        codes_handle_new_from_file(NULL, tl_file_open(ctx, path, NULL), PRODUCT_GRIB, &status);
    assert_non_null(message);
    return tl_own(ctx, message, delete_message);
}

typedef struct {
    const tl_variable *variable;
    int64_t start, lead, step;
    int member, members;
} request;

static void write_message(tl_grib_writer *grid, tl_draft *file, request r, const float *values)
{
    tl_grib_label label = {
        .start = r.start, .lead = r.lead, .step = r.step, .member = r.member, .members = r.members};
    tl_grib_template_write(ctx, tl_grib_template_new(ctx, grid, r.variable), file, label, values);
}

static codes_handle *written(tl_grib_writer *grid, request label, const float *values)
{
    tl_draft *file = tl_draft_open(ctx, temporary("out.grib2"));
    write_message(grid, file, label, values);
    tl_draft_publish(ctx, file);
    assert_ok();
    return first_message(temporary("out.grib2"));
}

/* Each of "key=value,key=value". */
static void assert_keys(const codes_handle *message, const char *pairs)
{
    char *rest = tl_format(ctx, "%s", pairs), found[256];
    for (char *key; (key = strsep(&rest, "=")) && rest;) {
        const char *expected = strsep(&rest, ",");
        assert_int_equal(codes_get_string(message, key, found, &(size_t){sizeof found}), 0);
        if (!tl_equal(found, expected))
            fail_msg("%s is %s, against %s", key, found, pairs);
    }
}

typedef struct {
    double *latitudes, *longitudes, *values;
    size_t count, rows, columns;
} field;

static field field_of(size_t count, size_t rows, size_t columns)
{
    return (field){TL_NEW(ctx, double, count),
                   TL_NEW(ctx, double, count),
                   TL_NEW(ctx, double, count),
                   count,
                   rows,
                   columns};
}

static field decoded(const codes_handle *message)
{
    long count = 0, rows = 0, columns = 0;
    assert_int_equal(codes_get_long(message, "numberOfDataPoints", &count) |
                         codes_get_long(message, "Nj", &rows) | codes_get_long(message, "Ni", &columns),
                     0);
    bool flat = columns == CODES_MISSING_LONG;
    field all = field_of((size_t)count, flat ? 0 : (size_t)rows, flat ? 0 : (size_t)columns);
    assert_int_equal(codes_grib_get_data(message, all.latitudes, all.longitudes, all.values), 0);
    return all;
}

static tl_vec place(field all, size_t index)
{
    return tl_unit(TL_RADIANS(all.latitudes[index]), TL_RADIANS(all.longitudes[index]));
}

/* Writes each point's index, which ecCodes must find at that point. */
static void assert_round_trip(field given, const char *keys)
{
    tl_scope scope = tl_scope_open(ctx);
    float *indices = TL_NEW(ctx, float, given.count);
    bool *seen = TL_NEW(ctx, bool, given.count);
    for (size_t i = 0; i < given.count; i++) {
        indices[i] = (float)i;
        given.longitudes[i] = fmod(given.longitudes[i] + 720, 360);
    }
    tl_grib_writer *grid = tl_grib_writer_new(
        ctx, (tl_places){given.latitudes, given.longitudes, given.count, given.rows, given.columns}, NULL);
    if (!tl_ok(ctx))
        fail_msg("%s, %zu by %zu: %s", keys, given.rows, given.columns, ctx->message);
    codes_handle *message = written(grid, (request){&temperature, START, HOUR, HOUR, 0, 0}, indices);
    assert_keys(message, keys);
    field found = decoded(message);
    assert_int_equal(found.count, given.count);
    for (size_t p = 0; p < found.count; p++) {
        size_t index = (size_t)lround(found.values[p]);
        assert_true(index < given.count && !seen[index]);
        seen[index] = true;
        assert_true(tl_chord(place(found, p), place(given, index)) * TL_EARTH_KM < 0.02);
    }
    tl_scope_close(ctx, scope);
}

/* The bits of `way` flip the rows, flip the columns, transpose, and round to single precision. */
static field rearranged(field all, unsigned way, size_t thinning)
{
    size_t rows = (all.rows - 1) / thinning + 1, columns = (all.columns - 1) / thinning + 1;
    field other = field_of(rows * columns, way & 4 ? columns : rows, way & 4 ? rows : columns);
    for (size_t p = 0; p < other.count; p++) {
        size_t j = way & 4 ? p % rows : p / columns, i = way & 4 ? p / rows : p % columns;
        size_t index =
            thinning * ((way & 1 ? rows - 1 - j : j) * all.columns + (way & 2 ? columns - 1 - i : i));
        other.latitudes[p] = way & 8 ? (float)all.latitudes[index] : all.latitudes[index];
        other.longitudes[p] = way & 8 ? (float)all.longitudes[index] : all.longitudes[index];
    }
    return other;
}

/* The points that ecCodes gives a sample with these keys. */
static field made(const char *sample, const char *pairs)
{
    codes_handle *message = tl_own(ctx, codes_grib_handle_new_from_samples(NULL, sample), delete_message);
    char *rest = tl_format(ctx, "%s", pairs);
    for (char *key; (key = strsep(&rest, "=")) && rest;)
        assert_int_equal(codes_set_long(message, key, strtol(strsep(&rest, ","), NULL, 10)), 0);
    long rows = 0, columns = 0;
    if (*pairs && codes_get_long(message, "Nj", &rows) == 0 && codes_get_long(message, "Ni", &columns) == 0) {
        size_t count = (size_t)(rows * columns);
        assert_int_equal(codes_set_double_array(message, "values", TL_NEW(ctx, double, count), count), 0);
    }
    return decoded(message);
}

#define MAP(number) "gridDefinitionTemplateNumber=" #number ",shapeOfTheEarth=6,scanningMode=64,Ni=41,Nj=30,"

static void grids_are_recognised_in_any_order(void **state)
{
    (void)state;
    static const char *const grids[][2] = {
        {"Ni=72,Nj=37,La1=90000000,La2=-90000000,Lo1=0,Lo2=355000000,Di=5000000,Dj=5000000",
         "gridType=regular_ll"},
        {"Ni=41,Nj=21,La1=52000000,La2=50000000,Lo1=358000000,Lo2=2000000,Di=100000,Dj=100000",
         "gridType=regular_ll"},
        {MAP(30) "La1=50319616,Lo1=278279,LoV=15000000,LaD=63300000,Latin1=63300000,Latin2=63300000,Dx="
                 "25000000,Dy=25000000",
         "gridType=lambert,Latin1=63300000,LoV=15000000,uvRelativeToGrid=0"},
        {MAP(30) "La1=20000000,Lo1=235000000,LoV=263000000,LaD=30000000,Latin1=30000000,Latin2=60000000,Dx="
                 "90000000,Dy=70000000",
         "gridType=lambert"},
        {MAP(30) "La1=-48000000,Lo1=170000000,LoV=175000000,LaD=-40000000,Latin1=-40000000,Latin2=-40000000,"
                 "Dx=30000000,Dy=30000000",
         "gridType=lambert,Latin1=-40000000,projectionCentreFlag=128"},
        {MAP(30) "La1=39000000,Lo1=359500000,LoV=355500000,LaD=40000000,Latin1=40000000,Latin2=40000000,Dx="
                 "2500000,Dy=2500000",
         "gridType=lambert"},
        {MAP(20) "La1=60000000,Lo1=300000000,LoV=350000000,LaD=60000000,Dx=150000000,Dy=150000000",
         "gridType=polar_stereographic"},
        {MAP(20) "La1=-60000000,Lo1=100000000,LoV=110000000,LaD=-71000000,Dx=20000000,Dy=20000000",
         "gridType=polar_stereographic"},
        {MAP(10) "La1=15000000,Lo1=175000000,LaD=20000000,Di=40000000,Dj=40000000", "gridType=mercator"},
        {MAP(1) "La1=-6000000,La2=8500000,Lo1=350000000,Lo2=10000000,Di=500000,Dj=500000,"
                "latitudeOfSouthernPole=-40000000,"
                "longitudeOfSouthernPole=10000000",
         "gridType=rotated_ll,latitudeOfSouthernPole=-40000000,longitudeOfSouthernPole=10000000"}};
    tl_random random = tl_random_stream(1, 0);
    for (size_t g = 0; g < TL_COUNT(grids); g++) {
        field all = made("GRIB2", grids[g][0]);
        for (unsigned way = 0; way < 8; way++) {
            field other = rearranged(all, way + 8 * (unsigned)tl_random_index(&random, 2),
                                     1 + tl_random_index(&random, 3));
            if (way == g % 4)
                other.rows = other.columns = 0;
            assert_round_trip(other, grids[g][1]);
        }
    }
}

static field within(field all, double south, double north, double centre, double width)
{
    field part = field_of(all.count, 0, 0);
    part.count = 0;
    for (size_t i = all.count; i-- > 0;)
        if (all.latitudes[i] >= south && all.latitudes[i] <= north &&
            fabs(remainder(all.longitudes[i] - centre, 360)) <= width / 2) {
            part.latitudes[part.count] = (float)all.latitudes[i];
            part.longitudes[part.count++] = (float)all.longitudes[i];
        }
    return part;
}

static void gaussian_grids_are_recognised_whole_or_in_part(void **state)
{
    (void)state;
    field regular = made("regular_gg_sfc_grib2", ""), reduced = made("reduced_gg_pl_32_grib2", "");
    for (unsigned way = 0; way < 16; way += 3)
        assert_round_trip(rearranged(regular, way, 1), "gridName=F32,global=1");
    assert_round_trip(within(regular, 30, 70, 5, 360), "gridName=F32,global=0");
    assert_round_trip(reduced, "gridName=N32,global=1");
    assert_round_trip(within(reduced, -90, 90, 0, 360), "gridName=N32,global=1");
    assert_round_trip(within(reduced, 30, 70, 5, 61), "gridType=reduced_gg,N=32,global=0");
    assert_round_trip(within(reduced, -50, 10, 170, 83), "gridType=reduced_gg,N=32,global=0");
    const double *latitudes = tl_gaussian_latitudes(ctx, 16);
    field octahedral = field_of(1600, 0, 0);
    for (int row = 0, p = 0; row < 32; row++)
        for (int i = 0, size = 20 + 4 * TL_MIN(row, 31 - row); i < size; i++, p++) {
            octahedral.latitudes[p] = latitudes[row];
            octahedral.longitudes[p] = 360.0 * i / size;
        }
    assert_round_trip(octahedral, "gridName=O16,global=1");
}

static void real_grids_are_recognised(void **state)
{
    (void)state;
    static const char *const files[][2] = {
        {"data/readers/nam.t00z.awp21100.tm00.grib2",
         "gridType=lambert,Latin1=25000000,LoV=265000000,Dx=81271000,shapeOfTheEarth=6"},
        {"data/readers/o96.grib2", "gridName=O96"},
        {"data/readers/reduced_gg.grib", "gridName=N48"},
        {"data/static/flxf2006040100.grb", "gridName=F47"},
        {"data/meteonet/arpege_2m_NW_20180501000000.grib", "gridType=regular_ll,Di=100000"}};
    for (size_t f = 0; f < TL_COUNT(files); f++)
        assert_round_trip(decoded(first_message(shared(files[f][0]))), files[f][1]);
    const tl_dataset *d = tl_dataset_open(ctx, shared("anemoi/data/regional.zarr"));
    assert_ok();
    assert_round_trip((field){d->latitudes, d->longitudes, NULL, d->n_points, d->rows, d->columns},
                      "gridType=lambert,Latin1=51000000,LoV=7000000,Dx=130000000");
}

static void other_points_are_refused(void **state)
{
    (void)state;
    field all = made("GRIB2", "");
    all.latitudes[35] += 0.1;
    assert_null(tl_grib_writer_new(
        ctx, (tl_places){all.latitudes, all.longitudes, all.count, all.rows, all.columns}, NULL));
    assert_error("would move a point by 11.1 km); write netCDF");
    tl_random random = tl_random_stream(2, 0);
    for (size_t count = 1; count < 100; count++) {
        /* Coarse places, so that many are equal or in line. */
        for (size_t i = 0; i < count; i++) {
            all.latitudes[i] = count % 3 ? 15.0 * (double)tl_random_index(&random, 13) - 90 : 0;
            all.longitudes[i] = count % 9 ? 15.0 * (double)tl_random_index(&random, 24) : 0;
        }
        assert_null(tl_grib_writer_new(
            ctx,
            (tl_places){all.latitudes, all.longitudes, count, count % 5 ? 0 : 5, count % 5 ? 0 : count / 5},
            NULL));
        assert_error("write netCDF");
    }
}

static tl_grib_writer *small_grid(void)
{
    return tl_grib_writer_new(ctx, (tl_places){(double[]){51, 51, 50, 50}, (double[]){1, 2, 1, 2}, 4, 2, 2},
                              NULL);
}

static tl_grib_writer *grid_of_centre(long centre)
{
    tl_grib_writer *grid = small_grid();
    tl_grib_style style = TL_USUAL_GRIB_STYLE;
    style.centre = centre;
    tl_grib_writer_set_style(grid, style);
    return grid;
}

static void other_centres_get_parameters_that_they_can_name(void **state)
{
    (void)state;
    enum { NCEP = 7 };
    static const struct {
        long centre;
        const char *name, *units;
        double two; /* what a value of 2 becomes */
        const char *keys;
    } cases[] = {{TL_GRIB_UNSTATED, "tp", "m", 2, "shortName=tp,units=m"},
                 {TL_GRIB_UNSTATED, "tcc", "", 2, "shortName=tcc,units=(0 - 1)"},
                 {TL_GRIB_UNSTATED, "10fg", "m s-1", 2, "shortName=max_i10fg,level=10,stepRange=6-12"},
                 {NCEP, "tp", "", 2000, "shortName=tp,units=kg m**-2"},
                 {NCEP, "sf", "m of water equivalent", 2000, "shortName=sf,units=kg m**-2"},
                 {NCEP, "tcc", "1", 200, "shortName=tcc,units=%"}};
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        tl_variable variable = {cases[c].name, .stdev = 0.002, .meaning = {.units = cases[c].units}};
        codes_handle *message =
            written(grid_of_centre(cases[c].centre), (request){&variable, START, 12L * HOUR, 6L * HOUR, 0, 0},
                    (float[]){0, 1, 2, 3});
        assert_keys(message, cases[c].keys);
        assert_true(fabs(decoded(message).values[2] / cases[c].two - 1) < 1e-6);
    }

    assert_null(tl_grib_template_new(ctx, grid_of_centre(NCEP), &(tl_variable){"asn", .meaning.units = ""}));
    assert_non_null(strstr(tl_recover(ctx), "leave out --centre"));
}

static void variables_get_their_parameter_level_and_units(void **state)
{
    (void)state;
    static const struct {
        const char *name, *units;
        double stdev, two; /* what a value of 2 becomes */
        const char *keys;
    } cases[] = {{"2t", "degC", 1, 275.15, "paramId=167,typeOfLevel=heightAboveGround,level=2,stepRange=12"},
                 {"t2m", "", 1, 2, "paramId=167"},
                 {"10U", "m/s", 1, 2, "paramId=165,level=10,uvRelativeToGrid=0"},
                 {"msl", "hPa", 1, 200, "paramId=151,typeOfLevel=meanSea"},
                 {"t_850", "K", 1, 2, "paramId=130,typeOfLevel=isobaricInhPa,level=850"},
                 {"z_50", "m**2 s**-2", 1, 2, "paramId=129,level=50"},
                 {"z_500", "m", 1, 19.6133, "paramId=129,level=500"},
                 {"gh_500", "gpm", 1, 2, "paramId=156,level=500"},
                 {"q_1000", "g kg-1", 1, 0.002, "paramId=133,level=1000"},
                 {"vo_850", "s-1", 1, 2, "paramId=138"},
                 {"z", "", 1, 2, "paramId=129,typeOfLevel=surface"},
                 {"sst", "K", 1, 2, "paramId=34"},
                 {"sot_2", "K", 1, 2, "shortName=sot,typeOfLevel=soilLayer,topLevel=1,bottomLevel=2"},
                 {"tp", "m", 1, 2,
                  "paramId=228,stepType=accum,stepRange=6-12,validityDate=20260301,validityTime=0600"},
                 {"tp", "mm", 1, 0.002, "paramId=228"},
                 {"tp", "kg m-2", 0.001, 2, "paramId=228228,stepRange=6-12"},
                 {"tp", "", 0.002, 2, "paramId=228"},
                 {"tp", "", 2, 2, "paramId=228228"},
                 {"sf", "m of water equivalent", 1, 2, "paramId=144"},
                 {"tcc", "(0 - 1)", 0.3, 2, "paramId=164"},
                 {"tcc", "%", 30, 2, "paramId=228164"},
                 {"10fg", "m s-1", 1, 2, "paramId=49,stepType=max,stepRange=6-12"},
                 {"ssrd", "J m-2", 1, 2, "paramId=169,stepType=accum"}};
    tl_grib_writer *grid = grid_of_centre(TL_GRIB_ECMWF);
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        tl_variable variable = {cases[c].name, .stdev = cases[c].stdev, .meaning = {.units = cases[c].units}};
        codes_handle *message =
            written(grid, (request){&variable, START, 12L * HOUR, 6L * HOUR, 0, 0}, (float[]){0, 1, 2, 3});
        assert_keys(message, cases[c].keys);
        assert_keys(message, "edition=2,dataDate=20260228,dataTime=1800,bitsPerValue=24,bitmapPresent=0");
        assert_true(fabs(decoded(message).values[2] / cases[c].two - 1) < 1e-6);
    }
    static const char *const wrong[][3] = {{"cos_mwd", "", "no parameter for cos_mwd"},
                                           {"2t_850", "K", "no parameter for 2t_850"},
                                           {"gh", "", "no parameter"},
                                           {"q_137", "", "no usual pressure"},
                                           {"z_500", "K", "is in m**2 s**-2"},
                                           {"2t", "furlongs!", "is in K"},
                                           {"vo_850", "s", "is in s**-1"},
                                           {"", "", "no parameter"}};
    for (size_t w = 0; w < TL_COUNT(wrong); w++) {
        tl_grib_template_new(ctx, grid, &(tl_variable){wrong[w][0], .meaning = {.units = wrong[w][1]}});
        assert_error(wrong[w][2]);
    }
    tl_grib_template_new(ctx, grid, &(tl_variable){"t_300", .meaning = {.units = "K", .level_type = "pt"}});
    assert_error("level of the type pt");
}

static void times_periods_and_members_are_labelled(void **state)
{
    (void)state;
    const tl_variable rain = {"tp", .meaning = {"m", 3L * HOUR, TL_SUM}},
                      shower = {"tp", .meaning = {.units = "m"}},
                      mean = {"t_850", .meaning = {"K", HOUR, TL_MEAN}},
                      gust = {"10fg", .meaning = {"m s-1", HOUR, TL_OTHER_PROCESS}},
                      mean_gust = {"10fg", .meaning = {"m s-1", HOUR, TL_MEAN}},
                      high = {"u_300", .meaning = {.units = "m s-1", .level_type = "hl"}};
    const struct {
        request label;
        const char *keys;
    } cases[] = {{{&rain, START, 12L * HOUR, 6L * HOUR, 0, 0},
                  "stepRange=9-12,dataType=fc,dayOfEndOfOverallTimeInterval=1"},
                 {{&rain, START, HOUR, HOUR, 0, 0}, "forecastTime=-2,lengthOfTimeRange=3,validityTime=1900"},
                 {{&mean, START, HOUR, HOUR, 0, 0}, "stepType=avg,stepRange=0-1,level=850"},
                 {{&gust, START, 6L * HOUR, 6L * HOUR, 0, 0}, "stepType=max,stepRange=5-6"},
                 {{&mean_gust, START, HOUR, HOUR, 0, 0}, "stepType=avg"},
                 {{&high, START, HOUR, HOUR, 0, 0}, "typeOfLevel=heightAboveGround,level=300"},
                 {{&temperature, START + 300, 900, 300, 0, 0}, "dataTime=1805,step=15m,validityTime=1820"},
                 {{&shower, START, 1200, 600, 0, 0}, "stepRange=10m-20m,validityTime=1820"},
                 {{&temperature, START, 90, 90, 0, 0}, "step=90s"},
                 {{&temperature, START, 1000L * HOUR, HOUR, 0, 8},
                  "step=1000,dataType=cf,number=0,numberOfForecastsInEnsemble=8,paramId=167"},
                 {{&rain, START, 3L * HOUR, HOUR, 7, 8},
                  "dataType=pf,number=7,stepRange=0-3,paramId=228,productDefinitionTemplateNumber=11"}};
    tl_grib_writer *grid = small_grid();
    for (size_t c = 0; c < TL_COUNT(cases); c++)
        assert_keys(written(grid, cases[c].label, (float[]){0, 1, 2, 3}), cases[c].keys);
}

static void nan_becomes_a_bitmap_and_nothing_else_does(void **state)
{
    (void)state;
    tl_grib_writer *grid = small_grid();
    request label = {&temperature, START, HOUR, HOUR, 0, 0};
    codes_handle *message = written(grid, label, (float[]){9999, NAN, -0.25F, 9998.5F});
    assert_keys(message, "numberOfMissing=1");
    assert_int_equal(codes_set_double(message, "missingValue", 7), 0);
    assert_memory_equal(decoded(message).values, ((double[]){9999, 7, -0.25, 9998.5}), 4 * sizeof(double));
    assert_keys(written(grid, label, (float[]){NAN, NAN, NAN, NAN}), "numberOfMissing=4");
    assert_keys(written(grid, label, (float[]){5, 5, 5, 5}), "numberOfMissing=0,min=5,max=5");
    write_message(grid, tl_draft_open(ctx, temporary("other.grib2")), label, (float[]){1, INFINITY, 2, 3});
    assert_error("infinite values of 2t");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(grids_are_recognised_in_any_order),
        TEST(gaussian_grids_are_recognised_whole_or_in_part),
        TEST(real_grids_are_recognised),
        TEST(other_points_are_refused),
        TEST(variables_get_their_parameter_level_and_units),
        TEST(other_centres_get_parameters_that_they_can_name),
        TEST(times_periods_and_members_are_labelled),
        TEST(nan_becomes_a_bitmap_and_nothing_else_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
