#include "verify/forecast/analysis.h"

#include "base/text.h"
#include "loader/ledger.h"

#include <stdlib.h>
#include <time.h>

enum { DAY = 86400, ALL_YEAR = 12, DATES_OF_A_MONTH = 28, MOST_DATES = 100 };

struct tl_normal {
    int month;
    int64_t of_day;
    uint64_t used; /* 0 if it is empty */
    float *fields;
};

static int column_of(const tl_variables *variables, const char *name)
{
    for (int v = 0; v < variables->count; v++)
        if (tl_equal(variables->items[v].name, name))
            return v;
    return -1;
}

static void add_variable(tl_variables *variables, tl_variable variable)
{
    if (column_of(variables, variable.name) >= 0)
        return;
    variable.role = TL_DIAGNOSTIC;
    variable.mul = 1;
    variable.add = 0;
    variable.fill = NAN;
    variable.regional = true;
    variables->items[variables->count++] = variable;
    variables->n_outputs++;
}

/* If the dataset of the first points has it, in those units or in none. */
static bool add_static(tl_variables *variables, const tl_cutout *grid, const char *name, const char *unit)
{
    const tl_dataset *dataset = grid->parts[grid->parts[TL_REGION].dataset ? TL_REGION : TL_GLOBE].dataset;
    int field = tl_dataset_field(dataset, name);
    const char *units = field >= 0 ? dataset->fields[field].meaning.units : "";
    if (field < 0 || (*units && !tl_after(units, unit)))
        return false;
    /* The checks of the data take the globe's statistics for a model's. */
    const tl_dataset *globe = grid->parts[TL_GLOBE].dataset;
    int in_globe = tl_dataset_field(globe, name);
    tl_statistics usual =
        in_globe >= 0 ? globe->fields[in_globe].statistics : (tl_statistics){NAN, NAN, NAN, NAN};
    add_variable(variables,
                 (tl_variable){name, .mean = usual.mean, .stdev = usual.stdev, .meaning.units = ""});
    return true;
}

static void free_normals(void *object)
{
    const tl_analysis *truth = object;
    for (size_t n = 0; n < truth->n_normals; n++)
        free(truth->normals[n].fields);
}

tl_analysis *tl_analysis_new(tl_ctx *ctx, const tl_cutout *grid, const tl_source *like,
                             tl_quantities quantities, tl_variable_map_rules rules)
{
    tl_variables *variables = TL_NEW(ctx, tl_variables, 1);
    variables->items = TL_NEW(ctx, tl_variable, 2 * (size_t)quantities.count + 2);
    json_t *names = tl_json_own(ctx, json_array());
    bool levels = false;
    for (const tl_quantity *q = quantities.items; q < quantities.items + quantities.count; q++) {
        for (int part = 0; part < 2 && q->parts[part]; part++)
            add_variable(variables, *q->parts[part]);
        levels |= q->level > 0;
    }
    tl_analysis *truth = TL_NEW(ctx, tl_analysis, 1);
    *truth = (tl_analysis){
        {grid, variables, like->timestep, .input_times = like->input_times, .policy = like->policy},
        quantities,
        grid->count,
        .fields = TL_NEW(ctx, float, (size_t)quantities.count * grid->count)};
    if (add_static(variables, grid, "lsm", ""))
        truth->land = TL_NEW(ctx, float, grid->count);
    if (levels && (add_static(variables, grid, "sp", "Pa") || add_static(variables, grid, "z", "m2") ||
                   add_static(variables, grid, "z", "m**2")))
        truth->surface_hpa = TL_NEW(ctx, float, grid->count);
    for (int v = 0; v < variables->count; v++)
        json_array_append_new(names, json_string(variables->items[v].name));
    rules.may_lack = names;
    tl_source_connect(ctx, &truth->source, rules);
    if (!tl_ok(ctx))
        return NULL;
    tl_source_select(ctx, &truth->source, NULL, grid->count);
    truth->state = TL_NEW(ctx, float, (size_t)variables->count * grid->count);
    truth->room = TL_NEW(ctx, char, tl_source_room(&truth->source));
    /* Enough for the times of day of two months. */
    truth->n_normals = 2 * (size_t)TL_MIN(tl_units(DAY, like->timestep), 24);
    truth->normals = TL_NEW(ctx, tl_normal, truth->n_normals);
    return tl_own(ctx, truth, free_normals);
}

static void take_column(const tl_analysis *truth, const char *name, const char *other, float *field)
{
    const tl_variables *variables = truth->source.variables;
    int first = column_of(variables, name), second = other ? column_of(variables, other) : first;
    const float *row = truth->state;
    for (size_t i = 0; i < truth->points; i++, row += variables->count)
        field[i] = other ? hypotf(row[first], row[second]) : row[first];
}

/* Sets the fields from the state. */
static void unpack(tl_analysis *truth)
{
    for (int q = 0; q < truth->quantities.count; q++) {
        const tl_variable *const *parts = truth->quantities.items[q].parts;
        take_column(truth, parts[0]->name, parts[1] ? parts[1]->name : NULL,
                    truth->fields + (size_t)q * truth->points);
    }
    if (truth->land)
        take_column(truth, "lsm", NULL, truth->land);
    if (!truth->surface_hpa)
        return;
    bool measured = column_of(truth->source.variables, "sp") >= 0;
    float *hpa = truth->surface_hpa;
    take_column(truth, measured ? "sp" : "z", NULL, hpa);
    /* From geopotential, in the standard atmosphere. */
    for (size_t i = 0; i < truth->points; i++)
        hpa[i] = measured ? hpa[i] / 100 : 1013.25F * powf(1 - 2.30025e-6F * hpa[i], 5.25588F);
}

void tl_analysis_read(tl_ctx *ctx, tl_analysis *truth, int64_t time)
{
    tl_source_read(ctx, &truth->source, time, 0, truth->state, truth->room);
    unpack(truth);
}

/* For a date that has not been screened. False if it is damaged. */
static bool read_if_sound(tl_ctx *ctx, tl_analysis *truth, int64_t time)
{
    tl_reading reading = {.time = time};
    tl_source_read_screened(ctx, &truth->source, &reading, 0, truth->state, truth->room);
    tl_ledger_enter(ctx, &truth->source, &reading, false);
    unpack(truth);
    return !reading.damage.flaw;
}

static int month_of(int64_t time)
{
    struct tm parts = {0};
    gmtime_r(&(time_t){time}, &parts);
    return parts.tm_mon;
}

static int64_t time_of_day(int64_t time)
{
    return (time % DAY + DAY) % DAY;
}

/* `dates` may be NULL. A negative time of day stands for any. */
static size_t find_dates(const tl_analysis *truth, int month, int64_t of_day, int64_t *dates)
{
    const tl_dataset *global = truth->source.grid->parts[TL_GLOBE].dataset;
    size_t count = 0;
    for (const int64_t *t = global->dates; t < global->dates + global->n_dates; t++) {
        if (*t < truth->climate.first || *t > truth->climate.last ||
            (*t >= truth->left_out.first && *t <= truth->left_out.last) ||
            (of_day >= 0 && time_of_day(*t) != of_day) || (month != ALL_YEAR && month_of(*t) != month) ||
            !tl_source_has(&truth->source, TL_PARTS, *t))
            continue;
        if (dates)
            dates[count] = *t;
        count++;
    }
    return count;
}

void tl_choose_climate(tl_ctx *ctx, tl_analysis *truth, const tl_period *climate, tl_period verified)
{
    const tl_period none = {0, -1};
    const tl_dataset *global = truth->source.grid->parts[TL_GLOBE].dataset;
    truth->climate = climate ? *climate : (tl_period){INT64_MIN, INT64_MAX};
    truth->left_out = climate ? none : verified;
    if ((int64_t)find_dates(truth, ALL_YEAR, -1, NULL) * global->frequency < (int64_t)5 * DAY)
        truth->left_out = none;
    tl_scope scope = tl_scope_open(ctx);
    int64_t *dates = TL_NEW(ctx, int64_t, global->n_dates);
    size_t count = find_dates(truth, ALL_YEAR, -1, dates);
    if (tl_require(ctx, count > 0, "--climate has no date of the data; choose other dates"))
        truth->climate = (tl_period){dates[0], dates[count - 1]};
    tl_scope_close(ctx, scope);
}

static void average(tl_ctx *ctx, tl_analysis *truth, const tl_normal *normal)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t size = (size_t)truth->quantities.count * truth->points;
    int64_t *dates = TL_NEW(ctx, int64_t, truth->source.grid->parts[TL_GLOBE].dataset->n_dates);
    size_t count = find_dates(truth, normal->month, normal->of_day, dates), taken = TL_MIN(count, MOST_DATES);
    double *sums = TL_NEW(ctx, double, size);
    uint8_t *terms = TL_NEW(ctx, uint8_t, size);
    for (size_t d = 0; tl_ok(ctx) && d < taken; d++) {
        if (!read_if_sound(ctx, truth, dates[d * count / taken]))
            continue;
        for (size_t i = 0; i < size; i++) {
            sums[i] += isnan(truth->fields[i]) ? 0 : truth->fields[i];
            terms[i] += !isnan(truth->fields[i]);
        }
    }
    for (size_t i = 0; i < size; i++)
        normal->fields[i] = terms[i] > 0 ? (float)(sums[i] / terms[i]) : NAN;
    tl_scope_close(ctx, scope);
}

static tl_normal *find_normal(const tl_analysis *truth, int month, int64_t of_day)
{
    for (tl_normal *n = truth->normals; n < truth->normals + truth->n_normals; n++)
        if (n->used && n->month == month && n->of_day == of_day)
            return n;
    return NULL;
}

const float *tl_climatology(tl_ctx *ctx, tl_analysis *truth, int64_t time)
{
    int month = month_of(time);
    int64_t of_day = time_of_day(time);
    if (!find_normal(truth, month, of_day) && find_dates(truth, month, of_day, NULL) < DATES_OF_A_MONTH)
        month = ALL_YEAR;
    tl_normal *normal = find_normal(truth, month, of_day);
    if (!normal) {
        normal = truth->normals;
        for (size_t n = 1; n < truth->n_normals; n++)
            normal = truth->normals[n].used < normal->used ? &truth->normals[n] : normal;
        float *fields = normal->fields
                            ? normal->fields
                            : tl_calloc((size_t)truth->quantities.count * truth->points, sizeof(float));
        *normal = (tl_normal){month, of_day, .fields = fields};
        average(ctx, truth, normal);
    }
    normal->used = ++truth->uses;
    return normal->fields;
}
