#include "plot/loss_curve.h"

#include "base/file.h"
#include "base/text.h"
#include "track/journal.h"

#include <math.h>

enum { BINS = 300, CURVES = 2, LEFT = 70, TOP = 30, WIDTH = 600, HEIGHT = 320 };

/* Means over runs of steps. */
typedef struct {
    double step, loss, count;
} bin;

static void read_bins(tl_ctx *ctx, const char *path, int64_t last_step, bin bins[CURVES][BINS])
{
    int64_t offset = 0;
    for (size_t count = 1; count > 0 && tl_ok(ctx);) {
        tl_scope scope = tl_scope_open(ctx);
        tl_row rows[256];
        count = tl_journal_read(ctx, path, &offset, rows, TL_COUNT(rows));
        for (const tl_row *row = rows; row < rows + count; row++) {
            bool validation = tl_equal(row->key, TL_KEY_VALIDATION_LOSS);
            if ((!validation && !tl_equal(row->key, TL_KEY_TRAIN_LOSS)) || row->step < 0 ||
                row->step > last_step || !isnormal(row->value) || row->value < 0)
                continue;
            bin *b = &bins[validation][row->step * BINS / (last_step + 1)];
            b->count++;
            b->step += ((double)row->step - b->step) / b->count;
            b->loss += (row->value - b->loss) / b->count;
        }
        tl_scope_close(ctx, scope);
    }
}

static void draw_axes(FILE *out, int64_t last_step, double low, double high)
{
    for (int tick = 0; tick <= 4; tick++) {
        int y = TOP + HEIGHT - tick * HEIGHT / 4;
        int64_t step = last_step * tick / 4;
        fprintf(out, "<path d='M%d %dh%d' stroke='#ddd'/><text x='%d' y='%d' text-anchor='end'>%.3g</text>\n",
                LEFT, y, WIDTH, LEFT - 8, y + 4, exp(low + (high - low) * tick / 4));
        fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%lld</text>\n",
                LEFT + WIDTH * (double)step / (double)last_step, TOP + HEIGHT + 20, (long long)step);
    }
    fprintf(out, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n", LEFT + WIDTH / 2,
            TOP + HEIGHT + 40);
}

void tl_loss_curve_write(tl_ctx *ctx, const char *folder, int64_t last_step)
{
    bin bins[CURVES][BINS] = {0};
    read_bins(ctx, tl_format(ctx, "%s/metrics.jsonl", folder), last_step, bins);
    double low = INFINITY, high = -INFINITY;
    for (int i = 0; i < CURVES * BINS; i++) {
        const bin *b = &bins[i / BINS][i % BINS];
        low = b->count > 0 ? fmin(low, log(b->loss) - 0.02) : low;
        high = b->count > 0 ? fmax(high, log(b->loss) + 0.02) : high;
    }
    tl_draft *draft =
        last_step > 0 && low < high ? tl_draft_open(ctx, tl_format(ctx, "%s/loss.svg", folder)) : NULL;
    if (!draft || !tl_ok(ctx))
        return;
    FILE *out = draft->stream;
    fputs("<svg xmlns='http://www.w3.org/2000/svg' width='700' height='400' font-family='sans-serif' "
          "font-size='13'>\n"
          "<rect width='700' height='400' fill='white'/>\n",
          out);
    draw_axes(out, last_step, low, high);
    for (int curve = 0; curve < CURVES; curve++) {
        const char *colour = curve ? "#d55e00" : "#0072b2";
        fprintf(out, "<text x='%d' y='18' fill='%s'>%s loss</text>\n", LEFT + 120 * curve, colour,
                curve ? "validation" : "training");
        fprintf(out, "<marker id='m%d' overflow='visible'><circle r='%d' fill='%s'/></marker>\n", curve,
                1 + 2 * curve, colour);
        fprintf(out,
                "<polyline fill='none' stroke='%s' marker-start='url(#m%d)' marker-mid='url(#m%d)' "
                "marker-end='url(#m%d)' points='",
                colour, curve, curve, curve);
        for (const bin *b = bins[curve]; b < bins[curve] + BINS; b++)
            if (b->count > 0)
                fprintf(out, "%.1f,%.1f ", LEFT + WIDTH * b->step / (double)last_step,
                        TOP + HEIGHT * (high - log(b->loss)) / (high - low));
        fputs("'/>\n", out);
    }
    tl_draft_write(ctx, draft, "</svg>\n", strlen("</svg>\n"));
    tl_draft_publish(ctx, draft);
}
