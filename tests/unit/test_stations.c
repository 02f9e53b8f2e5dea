/* Bilinear interpolation on each kind of grid, and the cells of tables. */
#include "support.h"

#include "geo/bilinear.h"
#include "stations/heading.h"
#include "stations/numbers.h"

typedef struct {
    tl_vec *places;
    float *field;
    size_t count;
} grid;

static grid grid_new(size_t most)
{
    return (grid){.places = TL_NEW(ctx, tl_vec, most), .field = TL_NEW(ctx, float, most)};
}

static tl_vec place_of(double latitude, double longitude)
{
    return tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
}

/* A value for each pair of indices, without any order that another cell could match. */
static float value_at(int row, int column)
{
    return (float)((row * 7919 + column * 104729 + row * column * 31) % 1000) / 1000;
}

static double between(int row, double column, int columns)
{
    int left = (int)floor(column);
    return (left + 1 - column) * value_at(row, left % columns) +
           (column - left) * value_at(row, (left + 1) % columns);
}

static double in_rows(double row, double lower_column, int lower_size, double upper_column, int upper_size)
{
    int lower = (int)floor(row);
    return (lower + 1 - row) * between(lower, lower_column, lower_size) +
           (row - lower) * between(lower + 1, upper_column, upper_size);
}

static int row_size(int row, bool is_reduced)
{
    return is_reduced ? 20 + 4 * TL_MIN(row, 43 - row) : 90;
}

static void globes_are_interpolated_along_and_between_their_rows(void **state)
{
    (void)state;
    for (int is_reduced = 0; is_reduced < 2; is_reduced++) {
        grid g = grid_new((size_t)44 * 110);
        for (int row = 0; row < 44; row++) {
            for (int column = 0; column < row_size(row, is_reduced); column++) {
                g.places[g.count] = place_of(-86 + 4 * row, 360.0 * column / row_size(row, is_reduced));
                g.field[g.count++] = value_at(row, column);
            }
        }

        const tl_kdtree *tree = tl_kdtree_new(ctx, g.places, g.count);
        tl_random random = {1};
        for (int trial = 0; trial < 2000; trial++) {
            double row = trial % 10 == 0 ? floor(tl_random_uniform(&random, 0, 43))
                                         : tl_random_uniform(&random, 0, 43);
            double turn = trial % 7 == 0 ? 0 : tl_random_uniform(&random, 0, 1);
            int lower = row_size((int)row, is_reduced), upper = row_size((int)row + 1, is_reduced);
            tl_bilinear cell = tl_bilinear_at(tree, g.places, place_of(-86 + 4 * row, 360 * turn));
            assert_true(fabs(tl_bilinear_apply(&cell, g.field) -
                             in_rows(row, turn * lower, lower, turn * upper, upper)) < 1e-6);
        }
        assert_true(tl_bilinear_at(tree, g.places, place_of(-90, 0)).count > 0);
    }
}

/* A polar stereographic map with cells of about 2.5 km, whose column 20 is a meridian. */
static tl_vec on_map(double row, double column, double distance_from_pole)
{
    double x = 2e-4 * (column - 20), y = 2e-4 * (row - 20) - distance_from_pole;
    return tl_normalise((tl_vec){2 * x, 2 * y, 1 - x * x - y * y});
}

static void a_map_is_interpolated_in_its_own_cells_and_never_beyond_them(void **state)
{
    (void)state;
    enum { SIZE = 41 };
    for (int around_pole = 0; around_pole < 2; around_pole++) {
        double distance = around_pole ? 0 : 0.27;
        grid g = grid_new((size_t)SIZE * SIZE);
        for (int i = 0; i < SIZE * SIZE; i++) {
            int row = i / SIZE, column = i % SIZE;
            g.places[g.count] = on_map(row, column, distance);
            g.field[g.count++] = value_at(row, column);
        }

        const tl_kdtree *tree = tl_kdtree_new(ctx, g.places, g.count);
        tl_random random = {2};
        for (int trial = 0; trial < 1500; trial++) {
            double row = tl_random_uniform(&random, -3, SIZE + 2),
                   column = tl_random_uniform(&random, -3, SIZE + 2);
            double margin = fmin(fmin(row, column), SIZE - 1 - fmax(row, column));
            tl_bilinear cell = tl_bilinear_at(tree, g.places, on_map(row, column, distance));
            if (margin < -0.01)
                assert_int_equal(cell.count, 0);
            else if (margin > 0.01)
                assert_true(fabs(tl_bilinear_apply(&cell, g.field) -
                                 in_rows(row, column, SIZE, column, SIZE)) < 1e-3);
        }
    }
}

static void a_stretched_grid_has_no_gap_between_region_and_globe(void **state)
{
    (void)state;
    grid g = grid_new(4000);
    for (int row = 0; row <= 40; row++)
        for (int column = 0; column <= 40; column++)
            g.places[g.count++] = place_of(50.1 + 0.1 * row + 0.01 * column, 0.3 + 0.15 * column);
    for (int latitude = 30; latitude <= 70; latitude += 2)
        for (int longitude = -30; longitude <= 30; longitude += 2)
            if (latitude < 50 || latitude > 55 || longitude < 0 || longitude > 7)
                g.places[g.count++] = place_of(latitude, longitude);
    for (size_t i = 0; i < g.count; i++)
        g.field[i] = (float)TL_DEGREES(asin(g.places[i].z));

    const tl_kdtree *tree = tl_kdtree_new(ctx, g.places, g.count);
    tl_random random = {3};
    for (int trial = 0; trial < 1500; trial++) {
        double latitude = tl_random_uniform(&random, 47, 58);
        tl_bilinear cell =
            tl_bilinear_at(tree, g.places, place_of(latitude, tl_random_uniform(&random, -4, 11)));
        assert_true(fabs(tl_bilinear_apply(&cell, g.field) - latitude) < 0.05);
    }
}

static void numbers_are_read_or_found_ambiguous(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        char mark;
        tl_cell_content content;
        double value;
    } cases[] = {{"-12.5", '.', TL_CELL_NUMBER, -12.5},    {"1.013,2", 0, TL_CELL_NUMBER, 1013.2},
                 {"101 325", ',', TL_CELL_NUMBER, 101325}, {"1,013", '.', TL_CELL_NUMBER, 1013},
                 {"1,013", ',', TL_CELL_NUMBER, 1.013},    {"0,013", 0, TL_CELL_NUMBER, 0.013},
                 {"−2,5E-3", 0, TL_CELL_NUMBER, -0.0025},  {".5", 0, TL_CELL_NUMBER, 0.5},
                 {"1,013", 0, TL_CELL_AMBIGUOUS, 0},       {"12,5", '.', TL_CELL_TEXT, 0},
                 {"0x10", '.', TL_CELL_TEXT, 0},           {"5-", '.', TL_CELL_TEXT, 0},
                 {"#N/A", '.', TL_CELL_EMPTY, 0},          {"///", '.', TL_CELL_EMPTY, 0}};
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        double value;
        assert_int_equal(tl_number_parse(cases[c].text, cases[c].mark, &value), cases[c].content);
        assert_true(cases[c].content == TL_CELL_NUMBER ? value == cases[c].value : isnan(value));
    }
}

static void every_spelling_of_a_time_gives_that_time(void **state)
{
    (void)state;
    static const char *const spellings[] = {"2024-03-02T00:00:00Z",
                                            "2024-03-01 24:00",
                                            "2024030200",
                                            "202403020000",
                                            "2024/3/2 1:30+01:30",
                                            "2.3.2024 00:00",
                                            "02/03/24 12:00 AM",
                                            "1/3/2024, 7:00:00 PM UTC-5",
                                            "2 Mar 2024 00:00",
                                            "March 2, 2024 0:00",
                                            "02-Mar-2024 00:00:00.000",
                                            "2024-03-02T00",
                                            "45353,0000001",
                                            "1709337600",
                                            "1709337600000"};
    tl_table_time time;
    for (size_t s = 0; s < TL_COUNT(spellings); s++) {
        assert_true(tl_times_parse_date(spellings[s], TL_DAY_FIRST, &time));
        assert_int_equal(time.seconds - time.offset, 1709337600);
    }

    static const char *const others[] = {"02/03/2024 00:00", "2024-02-30 00:00", "2024-03-02 00:00 CET",
                                         "2024-03",          "2024-03-02 25:00", "2024-03-02 06.30"};
    for (size_t s = 0; s < TL_COUNT(others); s++)
        assert_false(tl_times_parse_date(others[s], TL_ORDER_UNKNOWN, &time));
}

static void a_heading_is_a_variable_only_if_all_of_it_says_so(void **state)
{
    (void)state;
    static const tl_variable wanted[] = {
        {.name = "2t"}, {.name = "10si"}, {.name = "tp"}, {.name = "t_850"}, {.name = "mx2t"}};
    static const struct {
        const char *text, *variable, *units;
        int hours;
    } cases[] = {{"Air temperature (°C)", "2t", "degC", 0},
                 {"T2M_K", "2t", "K", 0},
                 {"temp °F", "2t", "degF", 0},
                 {"temperature_2m", "2t", "", 0},
                 {"Wind speed [10 m] [km/h]", "10si", "km h-1", 0},
                 {"wind_speed_10m_ms", "10si", "m s-1", 0},
                 {"AccPcp12h", "tp", "", 12},
                 {"precipitation (mm/3h)", "tp", "mm", 3},
                 {"t850", "t_850", "", 0},
                 {"Tmax_12h", "mx2t", "", 12},
                 {.text = "temperature_flag"},
                 {.text = "wind_speed_100m"},
                 {.text = "temperature_24h"},
                 {.text = "soil temperature"},
                 {.text = "t_700"},
                 {.text = "Temperature (max)"},
                 {.text = "wind speed (100 m)"}};
    tl_heading_rules rules = tl_heading_rules_new(ctx, wanted, TL_COUNT(wanted), NULL);
    for (size_t c = 0; c < TL_COUNT(cases); c++) {
        tl_heading heading = tl_heading_read(ctx, &rules, cases[c].text, cases[c].text);
        assert_string_equal(heading.role == TL_COLUMN_VARIABLE ? heading.variable->name : cases[c].text,
                            cases[c].variable ? cases[c].variable : cases[c].text);
        if (cases[c].variable) {
            assert_string_equal(heading.units, cases[c].units);
            assert_int_equal(heading.period, cases[c].hours * 3600);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(globes_are_interpolated_along_and_between_their_rows),
                                       TEST(a_map_is_interpolated_in_its_own_cells_and_never_beyond_them),
                                       TEST(a_stretched_grid_has_no_gap_between_region_and_globe),
                                       TEST(numbers_are_read_or_found_ambiguous),
                                       TEST(every_spelling_of_a_time_gives_that_time),
                                       TEST(a_heading_is_a_variable_only_if_all_of_it_says_so)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
