/* What the nowcaster asks of radar files and no command shows: pooling, places, settings and threads. */
#include "support.h"

#include "geo/proj_string.h"
#include "geo/projection.h"
#include "geo/sphere.h"
#include "inspect/radar.h"

#include "simulate/nbody.h"

#include <pthread.h>

static float *read_frame(const tl_radar *radar, size_t frame, int pooling)
{
    float *values = TL_NEW(ctx, float, (size_t)(radar->rows / pooling) * (size_t)(radar->columns / pooling));
    tl_radar_read(ctx, radar, frame, pooling, values);
    assert_ok();
    return values;
}

static void squares_are_means_unless_most_is_masked(void **state)
{
    (void)state;
    const tl_radar *radar =
        tl_radar_open(ctx, shared("data/radar-knmi/RAD_NL25_RAP_5min_201008260400.h5"), tl_radar_plain(NULL));
    assert_ok();
    const float *full = read_frame(radar, 0, 1), *pooled = read_frame(radar, 0, 6);
    tl_radar_places fine = tl_radar_locate(ctx, radar, 1), coarse = tl_radar_locate(ctx, radar, 6);
    int columns = radar->columns / 6, halves = 0;
    for (int i = 0; i < radar->rows / 6 * columns; i++) {
        double sum = 0, latitude = 0;
        int masked = 0;
        for (int k = 0; k < 36; k++) {
            int at = (i / columns * 6 + k / 6) * radar->columns + i % columns * 6 + k % 6;
            masked += isnan(full[at]) != 0;
            sum += isnan(full[at]) ? 0 : full[at];
            latitude += fine.latitude[at] / 36;
        }
        halves += masked == 18;
        assert_true(masked > 18 ? isnan(pooled[i]) : fabs(pooled[i] - sum / (36 - masked)) < 1e-5);
        assert_true(fabs(coarse.latitude[i] - latitude) < 1e-4);
    }
    assert_true(halves > 0 && coarse.x[1] == 9000 && fabs(coarse.y[0] + 3653000) < 1e-6);
}

static void the_relation_can_be_set(void **state)
{
    (void)state;
    const char *path = shared("data/radar-fmi/fmi_20160928.nc");
    const tl_radar *usual = tl_radar_open(ctx, path, tl_radar_plain(NULL)),
                   *own = tl_radar_open(
                       ctx, path,
                       (tl_radar_options){.zr_a = 223, .zr_b = 1.53, .pixel_km = NAN, .key = "domains.fmi"});
    assert_ok();
    const float *a = read_frame(usual, 3, 1), *b = read_frame(own, 3, 1);
    int wet = 0;
    for (int i = 0; i < usual->rows * usual->columns; i++) {
        wet += a[i] > 0;
        assert_true(a[i] > 0 ? fabs(200 * pow(a[i], 1.6) / (223 * pow(b[i], 1.53)) - 1) < 1e-5 : !(b[i] > 0));
    }
    assert_true(wet > 1000);
    assert_null(tl_radar_open(
        ctx, path,
        (tl_radar_options){
            .variable = "rain", .zr_a = NAN, .zr_b = NAN, .pixel_km = NAN, .key = "domains.fmi"}));
    assert_error("set domains.fmi.variable to one of: dbz");
}

typedef struct {
    const tl_radar *radar;
    double sum;
} reader;

static void *sum_frames(void *payload)
{
    reader *r = payload;
    tl_ctx own = {0};
    for (size_t f = 0; f < r->radar->n_frames; f++) {
        float values[4 * 4] = {0};
        tl_radar_read(&own, r->radar, f, 4, values);
        r->sum += tl_ok(&own) && own.n_resources == 0 ? values[f % 16] : NAN;
    }
    tl_ctx_close(&own);
    return NULL;
}

static void threads_read_alike_and_keep_nothing(void **state)
{
    (void)state;
    const char *path = temporary("nbody.nc");
    tl_nbody_write(ctx, path,
                   (tl_nbody){.runs = 3, .frames = TL_MAX_RUN_FRAMES, .size = 16, .bodies = 5, .seed = 4});
    const tl_radar *radar = tl_radar_open(ctx, path, tl_radar_plain(NULL));
    assert_ok();
    assert_true(tl_radar_detect_format(ctx, path) && radar->n_events == 3);
    assert_int_equal(tl_radar_frame(radar, radar->events + 1, radar->times[150]), 150);
    assert_int_equal(tl_radar_frame(radar, radar->events, radar->times[150]), -1);
    reader readers[2] = {{radar, 0}, {radar, 0}};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, sum_frames, readers), 0);
    sum_frames(readers + 1);
    pthread_join(thread, NULL);
    assert_true(readers[0].sum > 0 && readers[0].sum == readers[1].sum);
}

static void projections_lead_back_to_their_places(void **state)
{
    (void)state;
    static const char *const kinds[] = {"stere +lat_ts=-70 +lat_0=-90",
                                        "laea +lat_0=-90",
                                        "laea +lat_0=-35",
                                        "lcc +lat_1=-30 +lat_2=-40 +lat_0=-35",
                                        "merc +lat_ts=20",
                                        "aea +lat_1=-20 +lat_2=-40",
                                        "aeqd +lat_0=-40",
                                        "cea +lat_ts=30",
                                        "sinu",
                                        "stere +lat_0=-40 +k=0.99",
                                        "tmerc +lat_0=-40"};
    tl_random random = tl_random_stream(1, 0);
    for (size_t i = 0; i < 200; i++) {
        tl_lat_lon place = {.latitude = tl_random_uniform(&random, -75, -15)};
        place.longitude = tl_random_uniform(&random, 130, 210);
        const char *text = tl_format(ctx, "+proj=%s +lon_0=170 +x_0=5e5 +ellps=%s",
                                     kinds[i % TL_COUNT(kinds)], i % 2 ? "sphere" : "bessel");
        tl_projection *projection = tl_projection_from_cf(ctx, tl_proj_string_parse(ctx, text).attributes);
        assert_non_null(projection);

        tl_lat_lon back = tl_projection_inverse(projection, tl_projection_forward(projection, place));
        assert_true(fabs(back.latitude - place.latitude) + fabs(back.longitude - place.longitude) < 1e-8);
    }
    assert_null(tl_proj_string_parse(ctx, "+proj=helmert").attributes);
    assert_null(tl_proj_string_parse(ctx, "+proj=laea +lat_0=55 +pm=paris").attributes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(squares_are_means_unless_most_is_masked), TEST(the_relation_can_be_set),
        TEST(threads_read_alike_and_keep_nothing), TEST(projections_lead_back_to_their_places)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
