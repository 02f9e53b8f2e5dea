#include "forecast/selection.h"

#include "base/text.h"
#include "forecast/quantity.h"
#include "forecast/terrain.h"

/* Where one variable's values come from. */
typedef struct {
    int outputs[2];        /* the second is -1 unless the two are the components of a speed */
    const float *constant; /* [point], in place of outputs; or NULL */
} origin;

struct tl_selection {
    tl_variables variables;
    origin *origins; /* [variable]; NULL if all outputs are chosen */
};

static void add(tl_selection *selection, tl_variable variable, origin from)
{
    tl_variables *variables = &selection->variables;
    if (tl_variables_find(variables, variable.name) >= 0)
        return;
    selection->origins[variables->count] = from;
    variables->items[variables->count++] = variable;
    variables->n_outputs++;
}

static void add_quantities(tl_ctx *ctx, tl_selection *selection, const tl_variables *all, const char *names)
{
    tl_quantities quantities = tl_quantities_new(ctx, all, names, NULL);
    for (const tl_quantity *q = quantities.items; q < quantities.items + quantities.count; q++) {
        bool is_speed = q->parts[1] != NULL;
        if (is_speed && !names)
            continue;
        tl_variable variable = *q->parts[0];
        if (is_speed) {
            variable.name = q->name;
            variable.former_name = NULL;
        }
        const tl_variable *first = tl_output(all, 0);
        add(selection, variable,
            (origin){.outputs = {(int)(q->parts[0] - first), is_speed ? (int)(q->parts[1] - first) : -1}});
    }
}

/* `name` is z or lsm. */
static void add_terrain(tl_ctx *ctx, tl_selection *selection, const tl_source *source, const char *name)
{
    const float gravity = 9.80665F;
    bool is_height = tl_equal(name, "z");
    tl_terrain terrain = tl_terrain_of_grid(ctx, source->grid);
    float *field = is_height ? terrain.metres : terrain.land;
    if (!field) {
        tl_fail_usage(ctx, "--variables names %s, which the data does not have; leave it out", name);
        return;
    }

    for (size_t i = 0; is_height && i < source->grid->count; i++)
        field[i] *= gravity;
    tl_variable variable = {
        .name = name, .mean = NAN, .stdev = NAN, .meaning.units = is_height ? "m2 s-2" : "1"};
    add(selection, variable, (origin){.constant = field});
}

const tl_selection *tl_selection_new(tl_ctx *ctx, const tl_source *source, const tl_variables *variables,
                                     const char *chosen)
{
    tl_selection *selection = TL_NEW(ctx, tl_selection, 1);
    tl_words names = tl_split(ctx, chosen, ", ");
    if (names.count == 0) {
        selection->variables = *variables;
        return selection;
    }

    size_t most = (size_t)variables->n_outputs + names.count;
    selection->variables.items = TL_NEW(ctx, tl_variable, most);
    selection->origins = TL_NEW(ctx, origin, most);
    for (size_t n = 0; tl_ok(ctx) && n < names.count; n++) {
        const char *name = names.items[n];
        if (tl_among(name, "z lsm") && tl_same_output(variables, &(tl_variable){.name = name}) < 0)
            add_terrain(ctx, selection, source, name);
        else
            add_quantities(ctx, selection, variables, tl_equal(name, "all") ? NULL : name);
    }
    return selection;
}

const tl_variables *tl_selection_variables(const tl_selection *selection)
{
    return &selection->variables;
}

static void take_speed(tl_ctx *ctx, const tl_outputs *outputs, origin from, float *field)
{
    size_t points = outputs->source->grid->count;
    tl_scope scope = tl_scope_open(ctx);
    float *second = TL_NEW(ctx, float, points);
    tl_outputs_fields(ctx, outputs, from.outputs[0], 1, field);
    tl_outputs_fields(ctx, outputs, from.outputs[1], 1, second);
    for (size_t i = 0; i < points; i++)
        field[i] = hypotf(field[i], second[i]);
    tl_scope_close(ctx, scope);
}

/* How many variables from this one on are consecutive outputs, which are taken out in one pass. */
static int run_length(const tl_selection *selection, int first)
{
    const origin *from = &selection->origins[first];
    int length = 1;
    while (first + length < selection->variables.count && !from[length].constant &&
           from[length].outputs[1] < 0 && from[length].outputs[0] == from->outputs[0] + length)
        length++;
    return length;
}

void tl_selection_fields(tl_ctx *ctx, const tl_selection *selection, const tl_outputs *outputs, float *fields)
{
    if (!selection->origins) {
        tl_outputs_fields(ctx, outputs, 0, selection->variables.n_outputs, fields);
        return;
    }

    size_t points = outputs->source->grid->count;
    int v = 0;
    while (v < selection->variables.count) {
        origin from = selection->origins[v];
        float *field = fields + (size_t)v * points;
        int taken = 1;
        if (from.constant) {
            memcpy(field, from.constant, points * sizeof *field);
        } else if (from.outputs[1] >= 0) {
            take_speed(ctx, outputs, from, field);
        } else {
            taken = run_length(selection, v);
            tl_outputs_fields(ctx, outputs, from.outputs[0], taken, field);
        }
        v += taken;
    }
}
