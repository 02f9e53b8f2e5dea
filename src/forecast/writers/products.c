#include "forecast/writers/products.h"

#include "base/quantile.h"
#include "base/threads.h"
#include "forecast/writers/netcdf_mapping.h"
#include "shim.h"

typedef enum { MEAN, SPREAD, QUANTILE, PROBABILITY, PRODUCTS } product;
enum { VALUES_AT_ONCE = 1 << 20 };
/* The dimensions of space follow those of the time and the member. */
enum { FIRST_OF_SPACE = 2 };

/* The products of one quantity, a few points at a time. */
typedef struct {
    const tl_forecast_form *form;
    const tl_quantity *quantity;
    int ids[PRODUCTS];
    size_t layers[PRODUCTS]; /* how many quantiles or thresholds; 1 for the others, and 0 for one that is left
                                out */
    size_t count;            /* points at hand */
    float *members[2];       /* [member, point] of each of the quantity's parts; the second may be NULL */
    float *results[PRODUCTS]; /* [layer, point] */
    float *sorted;            /* [thread, member] */
} summary;

static void summarise_point(const summary *s, size_t point, float *values)
{
    size_t members = (size_t)s->form->members;
    double mean = 0, squares = 0;
    for (size_t m = 0; m < members; m++) {
        size_t at = m * s->count + point;
        values[m] = s->members[1] ? hypotf(s->members[0][at], s->members[1][at]) : s->members[0][at];
        mean += values[m];
    }
    mean /= (double)members;
    for (size_t m = 0; m < members; m++)
        squares += (values[m] - mean) * (values[m] - mean);
    s->results[MEAN][point] = (float)mean;
    s->results[SPREAD][point] = (float)sqrt(squares / (double)(members - 1));

    tl_sort_floats(values, members);
    for (size_t q = 0; q < s->layers[QUANTILE]; q++)
        s->results[QUANTILE][q * s->count + point] =
            (float)tl_quantile(values, members, s->form->quantiles.numbers[q]);

    size_t below = 0;
    for (size_t t = 0; t < s->layers[PROBABILITY]; t++) {
        while (below < members && values[below] < (float)s->quantity->thresholds[t])
            below++;
        s->results[PROBABILITY][t * s->count + point] =
            isnan(mean) ? NAN : (float)(members - below) / (float)members;
    }
}

static void summarise(void *payload, int64_t begin, int64_t end)
{
    const summary *s = payload;
    float *values = s->sorted + (size_t)tl_thread_index() * (size_t)s->form->members;
    for (size_t point = (size_t)begin; point < (size_t)end; point++)
        summarise_point(s, point, values);
}

static int add_axis(tl_ctx *ctx, const tl_netcdf *file, const char *name, const char *long_name,
                    const char *units, const double *values, int count)
{
    int dimension = tl_netcdf_dimension(ctx, file, name, (size_t)count);
    int id = tl_netcdf_coordinate(ctx, file, (tl_netcdf_variable){name, "", units, 1, &dimension}, values);
    tl_netcdf_text(ctx, file, id, "long_name", long_name);
    return dimension;
}

static const tl_member_field *field_of(const tl_members_file *from, const summary *s, int part)
{
    return &from->fields[s->quantity->parts[part] - tl_output(s->form->variables, 0)];
}

/* Returns the variable's id. */
static int define_product(tl_ctx *ctx, const tl_members_file *from, const summary *s, product p,
                          int quantile_axis)
{
    static const struct {
        const char *suffix, *long_name;
    } words[PRODUCTS] = {
        [MEAN] = {"mean", "mean of the members'"},
        [SPREAD] = {"spread", "standard deviation of the members'"},
        [QUANTILE] = {"quantile", "quantiles of the members'"},
        [PROBABILITY] = {"probability", "share of the members with at least the threshold of"}};
    const tl_quantity *q = s->quantity;
    const tl_member_field *field = field_of(from, s, 0);

    int dimensions[4] = {from->dimensions[0]}, rank = 1;
    if (p == QUANTILE)
        dimensions[rank++] = quantile_axis;
    if (p == PROBABILITY)
        dimensions[rank++] = add_axis(ctx, from->file, tl_format(ctx, "%s_threshold", q->name),
                                      tl_format(ctx, "threshold of %s", q->name), field->units, q->thresholds,
                                      q->n_thresholds);
    for (int d = FIRST_OF_SPACE; d < from->rank; d++)
        dimensions[rank++] = from->dimensions[d];

    tl_netcdf_variable variable = {tl_format(ctx, "%s_%s", q->name, words[p].suffix), "",
                                   p == PROBABILITY ? "1" : field->units, rank, dimensions};
    int id = tl_netcdf_field(ctx, from->file, variable, from->rank - FIRST_OF_SPACE, field->coordinates);
    tl_netcdf_text(ctx, from->file, id, "long_name", tl_format(ctx, "%s %s", words[p].long_name, q->name));
    tl_netcdf_text(ctx, from->file, id, "grid_mapping", TL_NETCDF_MAPPING);
    /* A share is no sum over time, and the speed of a mean wind is no mean speed. */
    if (p != PROBABILITY && !q->parts[1])
        tl_netcdf_text(ctx, from->file, id, "cell_methods", field->cell_methods);
    return id;
}

/* A row is an entry of the first dimension of space: a row of a grid, or else one point. */
static size_t points_in_a_row(const tl_members_file *from)
{
    return from->rank > FIRST_OF_SPACE + 1 ? from->shape[FIRST_OF_SPACE + 1] : 1;
}

static void write_rows(tl_ctx *ctx, const tl_members_file *from, summary *s, size_t step, size_t first,
                       size_t rows)
{
    size_t width = points_in_a_row(from);
    const size_t layered_corner[] = {step, 0, first, 0}, flat_corner[] = {step, first, 0};
    const size_t of_members[] = {1, (size_t)s->form->members, rows, width};
    for (int part = 0; part < 2 && s->members[part]; part++)
        TL_NC(from->file, nc_get_vara_float(from->file->id, field_of(from, s, part)->id, layered_corner,
                                            of_members, s->members[part]));

    s->count = rows * width;
    tl_parallel_for(ctx, (int64_t)s->count, 256, summarise, s);

    for (product p = 0; p < PRODUCTS && s->layers[p] > 0; p++) {
        const size_t layered[] = {1, s->layers[p], rows, width}, flat[] = {1, rows, width};
        bool has_layers = p == QUANTILE || p == PROBABILITY;
        TL_NC(from->file,
              nc_put_vara_float(from->file->id, s->ids[p], has_layers ? layered_corner : flat_corner,
                                has_layers ? layered : flat, s->results[p]));
    }
}

static void add_quantity(tl_ctx *ctx, const tl_members_file *from, const tl_forecast_form *form,
                         const tl_quantity *quantity, int quantile_axis)
{
    size_t members = (size_t)form->members, width = points_in_a_row(from),
           all_rows = from->shape[FIRST_OF_SPACE];
    size_t rows_at_once = TL_MIN(TL_MAX(VALUES_AT_ONCE / TL_MAX(members, 16) / width, 1), all_rows);
    summary s = {.form = form,
                 .quantity = quantity,
                 .layers = {[MEAN] = 1,
                            [SPREAD] = 1,
                            [QUANTILE] = (size_t)form->quantiles.count,
                            [PROBABILITY] = (size_t)quantity->n_thresholds},
                 .sorted = TL_NEW(ctx, float, (size_t)ts_threads() * members)};
    s.members[0] = TL_NEW(ctx, float, members * rows_at_once * width);
    s.members[1] = quantity->parts[1] ? TL_NEW(ctx, float, members * rows_at_once * width) : NULL;
    for (product p = 0; p < PRODUCTS && s.layers[p] > 0; p++) {
        s.results[p] = TL_NEW(ctx, float, s.layers[p] * rows_at_once * width);
        s.ids[p] = define_product(ctx, from, &s, p, quantile_axis);
    }

    for (size_t step = 0; step < (size_t)form->steps; step++)
        for (size_t first = 0; tl_ok(ctx) && first < all_rows; first += rows_at_once)
            write_rows(ctx, from, &s, step, first, TL_MIN(rows_at_once, all_rows - first));
}

void tl_products_add(tl_ctx *ctx, const tl_members_file *members, const tl_forecast_form *form)
{
    int quantile_axis = add_axis(ctx, members->file, "quantile", "level of the quantile", "1",
                                 form->quantiles.numbers, form->quantiles.count);
    for (int q = 0; tl_ok(ctx) && q < form->quantities.count; q++) {
        tl_scope scope = tl_scope_open(ctx);
        add_quantity(ctx, members, form, &form->quantities.items[q], quantile_axis);
        tl_scope_close(ctx, scope);
    }
}
