#include "verify/forecast/analysis.h"

#include "base/text.h"
#include "base/threads.h"
#include "loader/integrity.h"

/* Adds it as an output that is neither normalised nor filled, unless it is there already. */
static void add_variable(tl_variables *variables, tl_variable variable)
{
    if (tl_variables_find(variables, variable.name) >= 0)
        return;

    variable.role = TL_DIAGNOSTIC;
    variable.mul = 1;
    variable.add = 0;
    variable.fill = NAN;
    variable.regional = true;
    variables->items[variables->count++] = variable;
    variables->n_outputs++;
}

/* Adds a field that is not scored, if the dataset of the grid's first points has it, in those units or in
 * none. Returns whether it does. */
static bool add_auxiliary(tl_variables *variables, const tl_cutout *grid, const char *name, const char *unit)
{
    const tl_dataset *globe = grid->parts[TL_GLOBE].dataset;
    const tl_dataset *dataset = grid->parts[TL_REGION].dataset ? grid->parts[TL_REGION].dataset : globe;
    int field = tl_dataset_field(dataset, name);
    if (field < 0)
        return false;
    const char *units = dataset->fields[field].meaning.units;
    if (*units && !tl_after(units, unit))
        return false;

    /* The checks of the data compare with a model's statistics. Those of the globe stand in for them. */
    tl_variable variable = {.name = name, .mean = NAN, .stdev = NAN, .meaning.units = ""};
    int in_globe = tl_dataset_field(globe, name);
    if (in_globe >= 0) {
        variable.mean = globe->fields[in_globe].statistics.mean;
        variable.stdev = globe->fields[in_globe].statistics.stdev;
    }
    add_variable(variables, variable);
    return true;
}

/* Adds the surface pressure, or else the surface geopotential. Returns whether the data has either. */
static bool add_surface(tl_variables *variables, const tl_cutout *grid)
{
    if (add_auxiliary(variables, grid, "sp", "Pa"))
        return true;
    if (add_auxiliary(variables, grid, "z", "m2"))
        return true;
    return add_auxiliary(variables, grid, "z", "m**2");
}

tl_analysis *tl_analysis_new(tl_ctx *ctx, const tl_cutout *grid, const tl_source *like,
                             tl_quantities quantities, tl_variable_map_rules rules)
{
    /* A quantity has one or two variables, and there are at most two auxiliary ones. */
    tl_variables *variables = TL_NEW(ctx, tl_variables, 1);
    variables->items = TL_NEW(ctx, tl_variable, 2 * (size_t)quantities.count + 2);
    bool has_levels = false;
    for (const tl_quantity *q = quantities.items; q < quantities.items + quantities.count; q++) {
        for (int part = 0; part < 2 && q->parts[part]; part++)
            add_variable(variables, *q->parts[part]);
        has_levels |= q->level > 0;
    }
    bool has_land = add_auxiliary(variables, grid, "lsm", "");
    bool has_surface = has_levels && add_surface(variables, grid);

    tl_analysis *analysis = TL_NEW(ctx, tl_analysis, 1);
    *analysis = (tl_analysis){.source = {.grid = grid,
                                         .variables = variables,
                                         .timestep = like->timestep,
                                         .input_times = like->input_times,
                                         .policy = like->policy},
                              .quantities = quantities,
                              .points = grid->count,
                              .fields = TL_NEW(ctx, float, (size_t)quantities.count * grid->count),
                              .land = has_land ? TL_NEW(ctx, float, grid->count) : NULL,
                              .surface_hpa = has_surface ? TL_NEW(ctx, float, grid->count) : NULL};

    json_t *names = tl_json_own(ctx, json_array());
    for (int v = 0; v < variables->count; v++)
        json_array_append_new(names, json_string(variables->items[v].name));
    rules.may_lack = names;
    tl_source_connect(ctx, &analysis->source, rules);
    if (!tl_ok(ctx))
        return NULL;

    tl_source_select(ctx, &analysis->source, NULL, grid->count);
    analysis->state = TL_NEW(ctx, float, (size_t)variables->count * grid->count);
    analysis->room = TL_NEW(ctx, char, tl_source_scratch_bytes(&analysis->source));
    return analysis;
}

/* Consecutive points, whose rows of the state stay in the cache while their fields are taken out. */
typedef struct {
    const tl_analysis *analysis;
    size_t first, end;
} tile;

enum { TILE_POINTS = 1024 };

static void unpack_variable(tile t, const char *name, float *field)
{
    const tl_variables *variables = t.analysis->source.variables;
    const float *column = t.analysis->state + tl_variables_find(variables, name);
    for (size_t i = t.first; i < t.end; i++)
        field[i] = column[i * (size_t)variables->count];
}

static void unpack_speed(tile t, const tl_quantity *speed, float *field)
{
    const tl_variables *variables = t.analysis->source.variables;
    const float *u = t.analysis->state + tl_variables_find(variables, speed->parts[0]->name);
    const float *v = t.analysis->state + tl_variables_find(variables, speed->parts[1]->name);
    for (size_t i = t.first; i < t.end; i++)
        field[i] = hypotf(u[i * (size_t)variables->count], v[i * (size_t)variables->count]);
}

static void unpack_surface_pressure(tile t, float *hpa)
{
    if (tl_variables_find(t.analysis->source.variables, "sp") >= 0) {
        unpack_variable(t, "sp", hpa);
        for (size_t i = t.first; i < t.end; i++)
            hpa[i] /= 100;
    } else {
        /* The pressure of the standard atmosphere at the surface's geopotential. */
        unpack_variable(t, "z", hpa);
        for (size_t i = t.first; i < t.end; i++)
            hpa[i] = 1013.25F * powf(1 - 2.30025e-6F * hpa[i], 5.25588F);
    }
}

static void unpack_tile(tile t)
{
    const tl_analysis *analysis = t.analysis;
    for (int q = 0; q < analysis->quantities.count; q++) {
        const tl_quantity *quantity = &analysis->quantities.items[q];
        float *field = analysis->fields + (size_t)q * analysis->points;
        if (quantity->parts[1])
            unpack_speed(t, quantity, field);
        else
            unpack_variable(t, quantity->parts[0]->name, field);
    }

    if (analysis->land)
        unpack_variable(t, "lsm", analysis->land);
    if (analysis->surface_hpa)
        unpack_surface_pressure(t, analysis->surface_hpa);
}

static void unpack_tiles(void *analysis, int64_t begin, int64_t end)
{
    for (int64_t first = begin; first < end; first += TILE_POINTS)
        unpack_tile((tile){
            .analysis = analysis, .first = (size_t)first, .end = (size_t)TL_MIN(first + TILE_POINTS, end)});
}

/* Sets the fields from the state. */
static void unpack(tl_ctx *ctx, tl_analysis *analysis)
{
    tl_parallel_for(ctx, (int64_t)analysis->points, 8 * (int64_t)TILE_POINTS, unpack_tiles, analysis);
}

void tl_analysis_read(tl_ctx *ctx, tl_analysis *analysis, int64_t time)
{
    tl_source_read(ctx, &analysis->source, time, 0, analysis->state, analysis->room);
    unpack(ctx, analysis);
}

bool tl_analysis_read_if_sound(tl_ctx *ctx, tl_analysis *analysis, int64_t time)
{
    tl_reading reading = {.time = time};
    tl_source_read_screened(ctx, &analysis->source, &reading, 0, analysis->state, analysis->room);
    tl_integrity_record(ctx, &analysis->source, &reading, false);
    unpack(ctx, analysis);
    return !reading.damage.kind;
}

tl_case tl_analysis_case(tl_ctx *ctx, const tl_analysis *analysis, int quantity)
{
    const tl_quantity *q = &analysis->quantities.items[quantity];
    tl_case c = {.points = analysis->points,
                 .truth = analysis->fields + (size_t)quantity * analysis->points,
                 .tiny = (float)(q->millimetre / 10)};

    if (analysis->surface_hpa && q->level > 0) {
        bool *underground = TL_NEW(ctx, bool, c.points);
        for (size_t i = 0; i < c.points; i++)
            underground[i] = analysis->surface_hpa[i] < (float)q->level;
        c.underground = underground;
    }
    return c;
}
