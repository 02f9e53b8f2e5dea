#include "support.h"

#include "geo/interpolate.h"
#include "nowcast/skill.h"
#include "verify/bootstrap.h"
#include "verify/metric.h"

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
                tl_resample(bootstrap, r, sums, 1, 1, &resampled[s][r]);
        }
        covered += fabs(total[0] - total[1]) < tl_half_interval(bootstrap, resampled[0], resampled[1]);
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
    const tl_stencil *stencils = tl_stencils_new(ctx, from, FROM, to, TO);
    assert_true(stencils->count == 1 && tl_interpolate(stencils, field) == field[30]);
    /* Neighbours differ by about 2. */
    for (int i = 0; i < TO; i++)
        assert_true(fabs(tl_interpolate(&stencils[i], field) - 1000 * to[i].y - 500 * to[i].z) < 0.02);
}

static void gaps_count_nowhere_and_weaknesses_are_measured(void **state)
{
    (void)state;
    const float values[] = {0.05F, 9, 1, NAN, 0, 0.05F, 1, 1, NAN, 0}, truth[] = {0, 1, NAN, 2, 0.05F};
    tl_case c = {5, 2, values, truth, .tiny = 0.1F, .buried = (bool[]){false, true, true, true, false}};
    tl_area area = {"", (int32_t[]){0, 1, 2, 3, 4}, 5, .weights = (double[]){2, 1, 7, 7, 1}};
    double sums[TL_SUMS] = {0}, ranks[3] = {0};
    tl_summarise(ctx, &c);
    tl_add_sums(&c, &area, sums);
    tl_add_ranks(&c, &area, ranks);
    assert_float_equal(tl_metric_of(TL_MAE, sums, 2), (2 * 0.05 + 4 + 0.05) / 4, 1e-6);
    assert_float_equal(tl_metric_of(TL_FAIR_CRPS, sums, 2), (2 * 0.05 + 0 + 0.05) / 4, 1e-6);
    assert_float_equal(tl_metric_of(TL_TINY, sums, 2), 0.5, 1e-6);
    assert_float_equal(tl_metric_of(TL_TINY_OBSERVED, sums, 2), 0.25, 1e-6);
    assert_float_equal(tl_metric_of(TL_BURIED_RMSE, sums, 2), 4, 1e-6);
    assert_float_equal(tl_metric_of(TL_RUNAWAYS, sums, 2), 0.5, 1e-6);
    assert_true(ranks[0] == 2.5 && ranks[1] == 0.5 && ranks[2] == 1);
}

static double skill_named(const char *key, const double *sums)
{
    const tl_skill *skill = tl_skills;
    while (!tl_equal(skill->key, key))
        skill++;
    return tl_skill_of(skill, sums, 0, 1);
}

/* Frames of any shape, down to one pixel, with ties and masks. */
static void nowcast_scores_follow_their_definitions(void **state)
{
    (void)state;
    enum { SIDE = 11, PIXELS = SIDE * SIDE, MEMBERS = 5 };
    const tl_named thresholds = {"", {3}, 1};
    tl_random random = tl_random_stream(9, 0);
    for (int trial = 0; trial < 300; trial++) {
        float values[MEMBERS * PIXELS], truth[PIXELS];
        tl_frame_case c = {.values = values, .stride = PIXELS, .mean = values, .truth = truth};
        c.rows = 1 + (int)tl_random_index(&random, SIDE);
        c.columns = 1 + (int)tl_random_index(&random, SIDE);
        c.members = 1 + (int)tl_random_index(&random, MEMBERS);
        for (int i = 0; i < MEMBERS * PIXELS; i++)
            values[i] = floorf((float)tl_random_uniform(&random, 0, 3.2));
        for (int i = 0; i < PIXELS; i++)
            truth[i] = tl_random_index(&random, 4) ? floorf((float)tl_random_uniform(&random, 0, 3.2)) : NAN;
        truth[0] = 3;
        double *sums = TL_NEW(ctx, double, tl_skill_sums(&thresholds)), crps = 0, count = 0, both = 0,
               either = 0;
        tl_skill_add(&c, &thresholds, sums);
        for (int m = 0; m < c.members; m++) {
            bool said[9] = {0}, seen[9] = {0};
            for (int i = 0; i < c.rows * c.columns; i++) {
                if (isnan(truth[i]))
                    continue;
                float own = values[m * PIXELS + i];
                count++;
                crps += fabsf(own - truth[i]);
                for (int other = 0; other < c.members; other++)
                    crps -= fabsf(own - values[other * PIXELS + i]) / (2.0 * c.members);
                int square = i / c.columns / 4 * 3 + i % c.columns / 4;
                said[square] |= own >= 3;
                seen[square] |= truth[i] >= 3;
            }
            for (int square = 0; square < 9; square++) {
                both += said[square] && seen[square];
                either += said[square] || seen[square];
            }
        }
        assert_true(fabs(skill_named("crps", sums) - crps / count) < 1e-9);
        assert_true(fabs(skill_named("csi_4", sums) - both / either) < 1e-9);
        assert_true(isnan(skill_named("fss_27", sums)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(intervals_cover_the_truth_19_times_in_20), TEST(interpolation_keeps_slopes_and_its_own_points),
        TEST(gaps_count_nowhere_and_weaknesses_are_measured), TEST(nowcast_scores_follow_their_definitions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
