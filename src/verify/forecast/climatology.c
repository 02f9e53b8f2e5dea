#include "verify/forecast/climatology.h"

#include "forecast/init_times.h"

#include <stdlib.h>
#include <time.h>

enum { DAY = 86400, FEWEST_DAYS = 5, DATES_OF_A_MONTH = 28, MOST_DATES = 100 };
enum { ANY_MONTH = -1, ANY_TIME_OF_DAY = -1 };

/* The dates over which one mean is taken. */
typedef struct {
    int month;
    int64_t time_of_day;
} season;

struct tl_climate_normal {
    season season;
    uint64_t last_use; /* 0 if this entry of the cache is empty */
    float *fields;     /* [quantity, point] */
};

static const tl_period no_dates = {.first = 0, .last = -1};

static season season_of(int64_t time)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){time}, &parts);
    return (season){.month = parts.tm_mon, .time_of_day = (time % DAY + DAY) % DAY};
}

static const tl_dataset *globe_of(const tl_climatology *climatology)
{
    return climatology->analysis->source.grid->parts[TL_GLOBE].dataset;
}

static bool is_within(tl_period period, int64_t time)
{
    return time >= period.first && time <= period.last;
}

static bool belongs(const tl_climatology *climatology, season wanted, int64_t time)
{
    if (!is_within(climatology->dates, time) || is_within(climatology->left_out, time))
        return false;

    season own = season_of(time);
    return (wanted.time_of_day == ANY_TIME_OF_DAY || own.time_of_day == wanted.time_of_day) &&
           (wanted.month == ANY_MONTH || own.month == wanted.month) &&
           tl_source_has(&climatology->analysis->source, TL_PARTS, time);
}

typedef struct {
    int64_t *times;
    size_t count;
} date_list;

static date_list find_dates(tl_ctx *ctx, const tl_climatology *climatology, season wanted)
{
    const tl_dataset *globe = globe_of(climatology);
    date_list dates = {.times = TL_NEW(ctx, int64_t, globe->n_dates)};
    for (size_t d = 0; d < globe->n_dates; d++)
        if (belongs(climatology, wanted, globe->dates[d]))
            dates.times[dates.count++] = globe->dates[d];
    return dates;
}

static size_t count_dates(tl_ctx *ctx, const tl_climatology *climatology, season wanted)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t count = find_dates(ctx, climatology, wanted).count;
    tl_scope_close(ctx, scope);
    return count;
}

static tl_period parse_dates(tl_ctx *ctx, const char *text)
{
    tl_words ends = tl_split(ctx, text, ",[]");
    if (ends.count < 1 || ends.count > 2) {
        tl_fail_usage(ctx, "--climate is '%s'; give its first and last date, like 2021,2023-06", text);
        return no_dates;
    }
    tl_period first = tl_date_option(ctx, "climate", ends.items[0]);
    tl_period last = tl_date_option(ctx, "climate", ends.items[ends.count - 1]);
    return (tl_period){.first = first.first, .last = last.last};
}

static void free_normals(void *object)
{
    const tl_climatology *climatology = object;
    for (size_t n = 0; n < climatology->n_normals; n++)
        free(climatology->normals[n].fields);
}

tl_climatology *tl_climatology_new(tl_ctx *ctx, tl_analysis *analysis, const char *dates, tl_period verified)
{
    const season always = {.month = ANY_MONTH, .time_of_day = ANY_TIME_OF_DAY};
    tl_climatology *climatology = TL_NEW(ctx, tl_climatology, 1);
    climatology->analysis = analysis;
    climatology->dates = dates ? parse_dates(ctx, dates) : (tl_period){INT64_MIN, INT64_MAX};
    climatology->left_out = dates ? no_dates : verified;
    int64_t seconds = (int64_t)count_dates(ctx, climatology, always) * globe_of(climatology)->frequency;
    if (seconds < (int64_t)FEWEST_DAYS * DAY)
        climatology->left_out = no_dates;

    date_list all = find_dates(ctx, climatology, always);
    if (tl_require(ctx, all.count > 0, "--climate has no date of the data; choose other dates"))
        climatology->dates = (tl_period){.first = all.times[0], .last = all.times[all.count - 1]};

    /* The cache has room for the times of day of two months. */
    climatology->n_normals = 2 * (size_t)TL_MIN(tl_divide_up(DAY, analysis->source.timestep), 24);
    climatology->normals = TL_NEW(ctx, tl_climate_normal, climatology->n_normals);
    tl_own(ctx, climatology, free_normals);
    return climatology;
}

/* mean: [quantity, point]. Damaged dates and missing values are left out. */
static void average(tl_ctx *ctx, const tl_climatology *climatology, season wanted, float *mean)
{
    tl_analysis *analysis = climatology->analysis;
    size_t size = (size_t)analysis->quantities.count * analysis->points;
    tl_scope scope = tl_scope_open(ctx);
    date_list dates = find_dates(ctx, climatology, wanted);
    size_t taken = TL_MIN(dates.count, MOST_DATES);

    double *sums = TL_NEW(ctx, double, size);
    uint8_t *terms = TL_NEW(ctx, uint8_t, size);
    for (size_t d = 0; tl_ok(ctx) && d < taken; d++) {
        bool is_sound = tl_analysis_read_if_sound(ctx, analysis, dates.times[d * dates.count / taken]);
        for (size_t i = 0; is_sound && i < size; i++) {
            if (isnan(analysis->fields[i]))
                continue;
            sums[i] += analysis->fields[i];
            terms[i]++;
        }
    }

    for (size_t i = 0; i < size; i++)
        mean[i] = terms[i] > 0 ? (float)(sums[i] / terms[i]) : NAN;
    tl_scope_close(ctx, scope);
}

static tl_climate_normal *find_cached(const tl_climatology *climatology, season wanted)
{
    for (size_t n = 0; n < climatology->n_normals; n++) {
        tl_climate_normal *normal = &climatology->normals[n];
        if (normal->last_use && normal->season.month == wanted.month &&
            normal->season.time_of_day == wanted.time_of_day)
            return normal;
    }
    return NULL;
}

/* The new mean takes the place of the one that has not been used for longest. */
static tl_climate_normal *add_to_cache(tl_ctx *ctx, const tl_climatology *climatology, season wanted)
{
    tl_climate_normal *oldest = climatology->normals;
    for (size_t n = 1; n < climatology->n_normals; n++)
        if (climatology->normals[n].last_use < oldest->last_use)
            oldest = &climatology->normals[n];

    const tl_analysis *analysis = climatology->analysis;
    if (!oldest->fields)
        oldest->fields = tl_calloc((size_t)analysis->quantities.count * analysis->points, sizeof(float));
    oldest->season = wanted;
    average(ctx, climatology, wanted, oldest->fields);
    return oldest;
}

const float *tl_climatology_at(tl_ctx *ctx, tl_climatology *climatology, int64_t time)
{
    season wanted = season_of(time);
    if (!find_cached(climatology, wanted) && count_dates(ctx, climatology, wanted) < DATES_OF_A_MONTH)
        wanted.month = ANY_MONTH;

    tl_climate_normal *normal = find_cached(climatology, wanted);
    if (!normal)
        normal = add_to_cache(ctx, climatology, wanted);
    climatology->uses++;
    normal->last_use = climatology->uses;
    return normal->fields;
}
