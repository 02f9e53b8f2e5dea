#include "plot/loss_curve.h"

#include "base/file.h"
#include "base/text.h"
#include "plot/chart.h"
#include "track/journal.h"
#include "track/keys.h"

#include <math.h>

/* The steps are divided into this many bins, so that a long run's picture is no larger than a short one's. */
enum { BINS = 300 };

typedef struct {
    const char *key, *name, *colour;
    double steps[BINS], losses[BINS]; /* the means of the values in each bin */
    double counts[BINS];
} curve;

static void add_row(curve *c, const tl_row *row, int64_t last_step)
{
    /* The loss is drawn on a logarithmic axis. */
    bool is_drawn = row->step >= 0 && row->step <= last_step && isnormal(row->value) && row->value > 0;
    if (!is_drawn || !tl_equal(row->key, c->key))
        return;

    int64_t bin = row->step * BINS / (last_step + 1);
    c->counts[bin]++;
    c->steps[bin] += ((double)row->step - c->steps[bin]) / c->counts[bin];
    c->losses[bin] += (row->value - c->losses[bin]) / c->counts[bin];
}

static void read_curves(tl_ctx *ctx, const char *path, int64_t last_step, curve *curves, size_t n_curves)
{
    int64_t offset = 0;
    size_t count;
    do {
        tl_scope scope = tl_scope_open(ctx);
        tl_row rows[256];
        count = tl_journal_read(ctx, path, &offset, rows, TL_COUNT(rows));
        for (size_t r = 0; r < count; r++)
            for (size_t c = 0; c < n_curves; c++)
                add_row(&curves[c], &rows[r], last_step);
        tl_scope_close(ctx, scope);
    } while (count > 0 && tl_ok(ctx));
}

/* Moves the bins that have values to the front of the curve. */
static tl_series series_of(curve *c)
{
    int count = 0;
    for (int bin = 0; bin < BINS; bin++) {
        if (c->counts[bin] == 0)
            continue;
        c->steps[count] = c->steps[bin];
        c->losses[count] = c->losses[bin];
        count++;
    }
    return (tl_series){.name = c->name,
                       .colour = c->colour,
                       .style = TL_LINE,
                       .x = c->steps,
                       .y = c->losses,
                       .count = count};
}

void tl_loss_curve_write(tl_ctx *ctx, const char *folder, int64_t last_step)
{
    curve curves[] = {{.key = TL_KEY_TRAIN_LOSS, .name = "training loss", .colour = "#0072b2"},
                      {.key = TL_KEY_VALIDATION_LOSS, .name = "validation loss", .colour = "#d55e00"}};
    read_curves(ctx, tl_format(ctx, "%s/metrics.jsonl", folder), last_step, curves, TL_COUNT(curves));

    tl_chart chart = {.title = "Loss", .x_title = "step", .log_y = true, .mark = NAN};
    for (size_t c = 0; c < TL_COUNT(curves); c++)
        tl_chart_add(&chart, series_of(&curves[c]));
    if (last_step <= 0 || !tl_chart_has_values(&chart))
        return;

    tl_draft *draft = tl_draft_open(ctx, tl_format(ctx, "%s/loss.svg", folder));
    if (!tl_ok(ctx))
        return;
    tl_chart_write_svg(ctx, draft->stream, &chart);
    tl_draft_flush(ctx, draft);
    tl_draft_publish(ctx, draft);
}
