#include "forecast/products.h"

#include "base/quantile.h"
#include "base/threads.h"
#include "forecast/netcdf_mapping.h"
#include "shim.h"

enum { MEAN, SPREAD, QUANTILE, PROBABILITY, PRODUCTS };
enum { VALUES_AT_ONCE = 1 << 20 };

typedef struct {
    const tl_forecast_form *form;
    const tl_quantity *quantity;
    int ids[PRODUCTS];
    size_t layers[PRODUCTS]; /* 0 for one that is left out */
    size_t count;            /* points at hand */
    float *members[2], *results[PRODUCTS], *sorted;
} maker;

static void summarise(void *payload, int64_t begin, int64_t end)
{
    const maker *k = payload;
    size_t members = (size_t)k->form->members;
    float *sorted = k->sorted + (size_t)tl_thread_index() * members;
    for (size_t i = (size_t)begin; i < (size_t)end; i++) {
        double mean = 0, squares = 0;
        for (size_t m = 0, at = i; m < members; m++, at += k->count)
            mean += sorted[m] =
                k->members[1] ? hypotf(k->members[0][at], k->members[1][at]) : k->members[0][at];
        mean /= (double)members;
        for (size_t m = 0; m < members; m++)
            squares += (sorted[m] - mean) * (sorted[m] - mean);
        k->results[MEAN][i] = (float)mean;
        k->results[SPREAD][i] = (float)sqrt(squares / (double)(members - 1));
        tl_sort_floats(sorted, members);
        for (size_t q = 0; q < k->layers[QUANTILE]; q++)
            k->results[QUANTILE][q * k->count + i] =
                (float)tl_quantile(sorted, members, k->form->quantiles.numbers[q]);
        for (size_t t = 0, below = 0; t < k->layers[PROBABILITY]; t++) {
            while (below < members && sorted[below] < (float)k->quantity->thresholds[t])
                below++;
            k->results[PROBABILITY][t * k->count + i] =
                isnan(mean) ? NAN : (float)(members - below) / (float)members;
        }
    }
}

static int add_axis(tl_ctx *ctx, const tl_netcdf *file, const char *name, const char *long_name,
                    const char *units, const double *values, int count)
{
    int dimension = tl_netcdf_dimension(ctx, file, name, (size_t)count);
    int id = tl_netcdf_coordinate(ctx, file, (tl_netcdf_variable){name, "", units, 1, &dimension}, values);
    tl_netcdf_text(ctx, file, id, "long_name", long_name);
    return dimension;
}

static const tl_member_field *field_of(const tl_members_file *from, const maker *k, int part)
{
    return &from->fields[k->quantity->parts[part] - tl_output(k->form->variables, 0)];
}

static void define(tl_ctx *ctx, const tl_members_file *from, maker *k, int of_quantiles)
{
    static const char *const names[PRODUCTS] = {"mean", "spread", "quantile", "probability"},
                             *const titles[PRODUCTS] = {
                                 "mean of the members' %s", "standard deviation of the members' %s",
                                 "quantiles of the members' %s",
                                 "share of the members with at least the threshold of %s"};
    const tl_quantity *q = k->quantity;
    const tl_member_field *field = field_of(from, k, 0);
    for (int p = 0; p < PRODUCTS && k->layers[p] > 0; p++) {
        int dimensions[4] = {from->dimensions[0]}, rank = 1;
        if (p >= QUANTILE)
            dimensions[rank++] = p == QUANTILE
                                     ? of_quantiles
                                     : add_axis(ctx, from->file, tl_format(ctx, "%s_threshold", q->name),
                                                tl_format(ctx, "threshold of %s", q->name), field->units,
                                                q->thresholds, q->n_thresholds);
        for (int d = 2; d < from->rank; d++)
            dimensions[rank++] = from->dimensions[d];
        k->ids[p] =
            tl_netcdf_field(ctx, from->file,
                            (tl_netcdf_variable){tl_format(ctx, "%s_%s", q->name, names[p]), "",
                                                 p == PROBABILITY ? "1" : field->units, rank, dimensions},
                            from->rank - 2, field->coordinates);
        tl_netcdf_text(ctx, from->file, k->ids[p], "long_name", tl_format(ctx, titles[p], q->name));
        tl_netcdf_text(ctx, from->file, k->ids[p], "grid_mapping", TL_NETCDF_MAPPING);
        /* A share is no sum over time, and the speed of a mean wind is no mean speed. */
        if (p != PROBABILITY && !q->parts[1])
            tl_netcdf_text(ctx, from->file, k->ids[p], "cell_methods", field->cell_methods);
    }
}

/* `rows` are along the first axis of space. */
static void make_part(tl_ctx *ctx, const tl_members_file *from, maker *k, size_t step, size_t first,
                      size_t rows)
{
    size_t width = from->rank > 3 ? from->shape[3] : 1;
    k->count = rows * width;
    for (int part = 0; part < 2 && k->members[part]; part++)
        TL_NC(from->file,
              nc_get_vara_float(from->file->id, field_of(from, k, part)->id, (size_t[]){step, 0, first, 0},
                                (size_t[]){1, (size_t)k->form->members, rows, width}, k->members[part]));
    tl_parallel_for(ctx, (int64_t)k->count, 256, summarise, k);
    for (int p = 0; p < PRODUCTS && k->layers[p] > 0; p++) {
        const size_t starts[2][4] = {{step, first, 0}, {step, 0, first, 0}},
                     counts[2][4] = {{1, rows, width}, {1, k->layers[p], rows, width}};
        TL_NC(from->file, nc_put_vara_float(from->file->id, k->ids[p], starts[p >= QUANTILE],
                                            counts[p >= QUANTILE], k->results[p]));
    }
}

void tl_add_products(tl_ctx *ctx, const tl_members_file *members, const tl_forecast_form *form)
{
    size_t width = members->rank > 3 ? members->shape[3] : 1, count = (size_t)form->members,
           rows = TL_MIN(TL_MAX(VALUES_AT_ONCE / TL_MAX(count, 16) / width, 1), members->shape[2]);
    int of_quantiles = add_axis(ctx, members->file, "quantile", "level of the quantile", "1",
                                form->quantiles.numbers, form->quantiles.count);
    for (const tl_quantity *q = form->quantities.items;
         tl_ok(ctx) && q < form->quantities.items + form->quantities.count; q++) {
        tl_scope scope = tl_scope_open(ctx);
        maker k = {form, q, .layers = {1, 1, (size_t)form->quantiles.count, (size_t)q->n_thresholds},
                   .sorted = TL_NEW(ctx, float, (size_t)ts_threads() * count)};
        for (int part = 0; part < 2 && q->parts[part]; part++)
            k.members[part] = TL_NEW(ctx, float, count * rows * width);
        for (int p = 0; p < PRODUCTS; p++)
            k.results[p] = TL_NEW(ctx, float, k.layers[p] * rows * width);
        define(ctx, members, &k, of_quantiles);
        for (size_t step = 0; step < (size_t)form->steps; step++)
            for (size_t first = 0; tl_ok(ctx) && first < members->shape[2]; first += rows)
                make_part(ctx, members, &k, step, first, TL_MIN(rows, members->shape[2] - first));
        tl_scope_close(ctx, scope);
    }
}
