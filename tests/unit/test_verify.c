#include "support.h"

#include "base/date.h"
#include "geo/interpolate.h"
#include "plot/map_view.h"
#include "verify/bootstrap.h"
#include "verify/forecast/verify.h"
#include "verify/metric.h"
#include "verify/verdicts.h"

#include <stdlib.h>

/* Two systems of equal skill, whose errors last for about a day, over a month in blocks of two days. */
static void intervals_cover_the_truth_19_times_in_20(void **state)
{
    (void)state;
    enum { BLOCKS = 14, STARTS = 8, TRIALS = 600 };
    const tl_bootstrap *bootstrap = tl_bootstrap_new(ctx, BLOCKS);
    tl_random random = tl_random_stream(5, 0);
    int covered = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double resampled[2][TL_RESAMPLES], total[2] = {0};
        for (int s = 0; s < 2; s++) {
            double sums[BLOCKS] = {0}, error = 0;
            for (int i = -20; i < BLOCKS * STARTS; i++) {
                error = 0.6 * error + tl_random_uniform(&random, -1, 1);
                sums[TL_MAX(i, 0) / STARTS] += i < 0 ? 0 : error;
                total[s] += i < 0 ? 0 : error;
            }
            for (int r = 0; r < TL_RESAMPLES; r++)
                tl_bootstrap_resample(bootstrap, r, sums, 1, &resampled[s][r]);
        }
        covered +=
            fabs(total[0] - total[1]) < tl_bootstrap_half_interval(bootstrap, resampled[0], resampled[1]);
    }
    assert_int_in_range(covered, 89 * TRIALS / 100, 97 * TRIALS / 100);
}

static void interpolation_keeps_slopes_and_its_own_points(void **state)
{
    (void)state;
    enum { SIDE = 12, FROM = SIDE * SIDE, TO = 200 };
    tl_vec from[FROM], to[TO];
    float field[FROM];
    tl_random random = tl_random_stream(6, 0);
    for (int i = 0; i < FROM; i++) {
        int row = i / SIDE;
        from[i] = tl_unit(0.8 + 0.002 * row, -0.01 + 0.003 * (i % SIDE));
        field[i] = (float)(1000 * from[i].y + 500 * from[i].z);
    }
    for (int i = 0; i < TO; i++) {
        double latitude = tl_random_uniform(&random, 0.803, 0.819);
        to[i] = i == 0 ? from[30] : tl_unit(latitude, tl_random_uniform(&random, -0.005, 0.018));
    }
    const tl_stencil *stencils = tl_interpolate_stencils(ctx, from, FROM, to, TO);
    assert_true(stencils->count == 1 && tl_interpolate(stencils, field) == field[30]);
    /* Neighbours differ by about 2. */
    for (int i = 0; i < TO; i++)
        assert_true(fabs(tl_interpolate(&stencils[i], field) - 1000 * to[i].y - 500 * to[i].z) < 0.02);
}

static void gaps_count_nowhere_and_weaknesses_are_measured(void **state)
{
    (void)state;
    const float values[] = {0.05F, 9, 1, NAN, 0, 0.05F, 1, 1, NAN, 0}, truth[] = {0, 1, NAN, 2, 0.05F};
    tl_case c = {.points = 5,
                 .members = 2,
                 .values = values,
                 .truth = truth,
                 .tiny = 0.1F,
                 .underground = (bool[]){false, true, true, true, false}};
    tl_area area = {"", (int32_t[]){0, 1, 2, 3, 4}, 5, .weights = (double[]){2, 1, 7, 7, 1}};
    double sums[TL_VALUE_SUMS] = {0}, ranks[3] = {0};
    tl_case_summarise(ctx, &c);
    tl_partial_sums_add_values(&c, &area, sums);
    tl_partial_sums_add_ranks(&c, &area, ranks);
    assert_float_equal(tl_metric_score(TL_METRIC_MAE, sums, 2), (2 * 0.05 + 4 + 0.05) / 4, 1e-6);
    assert_float_equal(tl_metric_score(TL_METRIC_CRPS, sums, 2), (2 * 0.05 + 0 + 0.05) / 4, 1e-6);
    assert_float_equal(tl_metric_score(TL_METRIC_TINY, sums, 2), 0.5, 1e-6);
    assert_float_equal(tl_metric_score(TL_METRIC_TINY_OBSERVED, sums, 2), 0.25, 1e-6);
    assert_float_equal(tl_metric_score(TL_METRIC_UNDERGROUND_RMSE, sums, 2), 4, 1e-6);
    assert_float_equal(tl_metric_score(TL_METRIC_RUNAWAYS, sums, 2), 0.5, 1e-6);
    assert_true(ranks[0] == 2.5 && ranks[1] == 0.5 && ranks[2] == 1);
}

/* An image of a few members, with ties and masks. Its events are values of at least 3. */
enum { MOST_ACROSS = 11, MOST_MEMBERS = 5, THRESHOLD = 3 };

static tl_case random_image(tl_random *random, size_t points)
{
    int members = 1 + (int)tl_random_index(random, MOST_MEMBERS);
    float *values = TL_NEW(ctx, float, (size_t)members * points), *truth = TL_NEW(ctx, float, points);
    for (size_t i = 0; i < (size_t)members * points; i++)
        values[i] = floorf((float)tl_random_uniform(random, 0, 3.2));
    for (size_t i = 0; i < points; i++)
        truth[i] = tl_random_index(random, 4) ? floorf((float)tl_random_uniform(random, 0, 3.2)) : NAN;
    truth[0] = THRESHOLD;

    tl_case c = {.points = points, .members = members, .values = values, .truth = truth};
    tl_case_summarise(ctx, &c);
    return c;
}

static void check_errors_of_members(const tl_case *c, const tl_area *area)
{
    double count = 0, absolute = 0, squared = 0, distances = 0;
    for (int m = 0; m < c->members; m++) {
        for (size_t i = 0; i < c->points; i++) {
            if (isnan(c->truth[i]))
                continue;
            double own = tl_case_member(c, m)[i];
            count++;
            absolute += fabs(own - c->truth[i]);
            squared += pow(own - c->truth[i], 2);
            for (int other = 0; other < c->members; other++)
                distances += fabs(own - tl_case_member(c, other)[i]);
        }
    }

    double sums[TL_VALUE_SUMS] = {0};
    tl_partial_sums_add_values(c, area, sums);
    double plain = (absolute - distances / (2.0 * c->members)) / count;
    double fair = (absolute - distances / (2.0 * TL_MAX(c->members - 1, 1))) / count;
    assert_true(fabs(tl_metric_score(TL_METRIC_PLAIN_CRPS, sums, c->members) - plain) < 1e-9);
    assert_true(fabs(tl_metric_score(TL_METRIC_CRPS, sums, c->members) - fair) < 1e-9);
    assert_true(fabs(tl_metric_score(TL_METRIC_MAE_OF_MEMBERS, sums, c->members) - absolute / count) < 1e-9);
    assert_true(fabs(tl_metric_score(TL_METRIC_MSE, sums, c->members) - squared / count) < 1e-6);
}

static void check_pools_of_four(const tl_case *c, const tl_area *area)
{
    enum { POOLS_ACROSS = 3, POOLS = POOLS_ACROSS * POOLS_ACROSS };
    double both = 0, either = 0;
    for (int m = 0; m < c->members; m++) {
        bool forecast[POOLS] = {0}, observed[POOLS] = {0};
        for (size_t i = 0; i < c->points; i++) {
            size_t pool = i / area->columns / 4 * POOLS_ACROSS + i % area->columns / 4;
            forecast[pool] |= !isnan(c->truth[i]) && tl_case_member(c, m)[i] >= THRESHOLD;
            observed[pool] |= c->truth[i] >= THRESHOLD;
        }
        for (int pool = 0; pool < POOLS; pool++) {
            both += forecast[pool] && observed[pool];
            either += forecast[pool] || observed[pool];
        }
    }

    double sums[TL_THRESHOLD_SUMS] = {0};
    tl_neighbourhood_add_fields(c, area, THRESHOLD, sums + TL_AT_MEMBERS, sums + TL_AT_MEAN);
    assert_true(fabs(tl_metric_score(TL_METRIC_CSI_4, sums, c->members) - both / either) < 1e-9);
    assert_true(isnan(tl_metric_score(TL_METRIC_FSS_27_OF_MEMBERS, sums, c->members)));
}

/* Images of any shape, down to one pixel. */
static void scores_of_images_follow_their_definitions(void **state)
{
    (void)state;
    tl_random random = tl_random_stream(9, 0);
    for (int trial = 0; trial < 300; trial++) {
        size_t rows = 1 + tl_random_index(&random, MOST_ACROSS);
        size_t columns = 1 + tl_random_index(&random, MOST_ACROSS);
        tl_area area = tl_area_of_image(ctx, "", rows, columns);
        tl_case c = random_image(&random, area.count);
        check_errors_of_members(&c, &area);
        check_pools_of_four(&c, &area);
    }
}

static void every_metric_has_a_key_of_its_own(void **state)
{
    (void)state;
    for (int metric = TL_NO_METRIC + 1; metric < TL_METRICS; metric++) {
        assert_true(tl_metrics[metric].key && tl_metrics[metric].title && tl_metrics[metric].formula);
        for (int other = TL_NO_METRIC + 1; other < metric; other++)
            assert_string_not_equal(tl_metrics[metric].key, tl_metrics[other].key);
    }
}

/* Each forecast starts an hour before a season begins, and errs by the season's number. */
static void a_forecast_counts_in_the_season_and_hour_for_which_it_is_valid(void **state)
{
    (void)state;
    static const char *const dates[TL_SEASONS] = {"2023-11-30T23", "2024-02-29T23", "2024-05-31T23",
                                                  "2024-08-31T23"};
    int64_t starts[TL_SEASONS];
    for (int s = 0; s < TL_SEASONS; s++) {
        tl_period date;
        assert_true(tl_date_parse(dates[s], &date));
        starts[s] = date.first;
    }
    tl_area area = tl_area_of_image(ctx, "", 1, 1);
    tl_accumulator accumulator = {.scoring = &tl_forecast_scoring,
                                  .systems = {.items = &(tl_system){.members = 1}, .count = 1, .n_models = 1},
                                  .areas = {&area, 1},
                                  .quantities = {.items = &(tl_quantity){.name = "2t"}, .count = 1},
                                  .starts = starts,
                                  .n_starts = TL_SEASONS,
                                  .leads = 1,
                                  .timestep = 3600,
                                  .blocks =
                                      tl_bootstrap_blocks_by_time(ctx, starts, TL_SEASONS, 3600, 86400)};
    tl_accumulator_begin(ctx, &accumulator);
    for (size_t s = 0; s < TL_SEASONS; s++) {
        tl_case c = {.points = 1, .members = 1, .values = &(float){(float)s}, .truth = &(float){0}};
        tl_accumulator_add(ctx, &accumulator, (tl_case_id){.start = s, .lead = 1}, &c);
    }

    const tl_cell cell = {.threshold = TL_NO_THRESHOLD};
    for (int season = 0; season < TL_SEASONS; season++)
        assert_true(tl_accumulator_stratum_score(&accumulator, 0, cell, season, TL_METRIC_BIAS) == season);
    assert_true(tl_accumulator_stratum_score(&accumulator, 0, cell, TL_SEASONS, TL_METRIC_BIAS) == 1.5);
    assert_true(isnan(tl_accumulator_stratum_score(&accumulator, 0, cell, TL_SEASONS + 23, TL_METRIC_BIAS)));
}

static void shown_leads_rise_from_the_first_to_the_last(void **state)
{
    (void)state;
    for (int columns = 2; columns <= 6; columns++) {
        for (int leads = columns; leads <= 100; leads++) {
            assert_int_equal(tl_verdicts_shown_lead(0, columns, leads), 0);
            for (int c = 1; c < columns; c++)
                assert_true(tl_verdicts_shown_lead(c, columns, leads) >
                            tl_verdicts_shown_lead(c - 1, columns, leads));
            assert_int_equal(tl_verdicts_shown_lead(columns - 1, columns, leads), leads - 1);
        }
    }
}

/* Whether a coast passes within two pixels of the place. The graticule is lighter. */
static bool is_on_coast(const tl_map_view *view, double latitude, double longitude)
{
    tl_map_position at = tl_map_view_project(view, tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude)));
    for (int y = (int)at.y - 2; y <= (int)at.y + 2; y++)
        for (int x = (int)at.x - 2; x <= (int)at.x + 2; x++)
            if (view->ink[y * view->width + x] > 100)
                return true;
    return false;
}

static void coasts_lie_where_they_are_on_either_side_of_greenwich(void **state)
{
    (void)state;
    const tl_vec corners[] = {tl_unit(TL_RADIANS(35), TL_RADIANS(-12)),
                              tl_unit(TL_RADIANS(45), TL_RADIANS(5)),
                              tl_unit(TL_RADIANS(-40), TL_RADIANS(175))};
    for (size_t count = 2; count <= 3; count++) { /* Iberia, and then the globe */
        tl_map_view view = tl_map_view_of_places(ctx, corners, count);
        assert_int_equal(view.coasts, TL_COASTS_OF_GSHHG);
        assert_true(is_on_coast(&view, 37.02, -8.99) && is_on_coast(&view, 42.32, 3.32)); /* two capes */
        assert_false(is_on_coast(&view, 40.4, -3.7) || is_on_coast(&view, 36, -12));
    }

    setenv("TL_COASTLINES", "tests/data", 1);
    tl_map_coasts without_files = tl_map_view_of_places(ctx, corners, 2).coasts;
    unsetenv("TL_COASTLINES");
    assert_int_equal(without_files, TL_NO_COASTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(intervals_cover_the_truth_19_times_in_20),
                                       TEST(interpolation_keeps_slopes_and_its_own_points),
                                       TEST(gaps_count_nowhere_and_weaknesses_are_measured),
                                       TEST(scores_of_images_follow_their_definitions),
                                       TEST(every_metric_has_a_key_of_its_own),
                                       TEST(a_forecast_counts_in_the_season_and_hour_for_which_it_is_valid),
                                       TEST(shown_leads_rise_from_the_first_to_the_last),
                                       TEST(coasts_lie_where_they_are_on_either_side_of_greenwich)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
