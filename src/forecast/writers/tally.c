#include "forecast/writers/tally.h"

#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The count of a point at which a member has no value. */
enum { GAP = UINT16_MAX };

struct tl_tally {
    tl_forecast_form form;
    size_t points;
    size_t *first_rows; /* [quantity + 1]: among the rows of a lead, of which each threshold has one */
    tl_draft *file;     /* [lead, row, point] */
    uint16_t *counts;   /* [point] */
};

static void check_file(tl_ctx *ctx, const tl_tally *tally, bool worked)
{
    tl_check(ctx, worked, "cannot write %s: %s", tally->form.path, strerror(errno));
}

static off_t offset_of(const tl_tally *tally, int lead, int quantity, int threshold)
{
    size_t row =
        (size_t)(lead - 1) * tally->first_rows[tally->form.quantities.count] + tally->first_rows[quantity];
    return (off_t)((row + (size_t)threshold) * tally->points * sizeof *tally->counts);
}

tl_tally *tl_tally_new(tl_ctx *ctx, const tl_forecast_form *form)
{
    tl_quantities quantities = form->quantities;
    size_t points = form->source->grid->count;
    tl_tally *tally = TL_NEW(ctx, tl_tally, 1);
    *tally = (tl_tally){.form = *form,
                        .points = points,
                        .first_rows = TL_NEW(ctx, size_t, (size_t)quantities.count + 1),
                        .file = tl_draft_open_nameless(ctx, form->path),
                        .counts = TL_NEW(ctx, uint16_t, points)};
    for (int q = 0; q < quantities.count; q++)
        tally->first_rows[q + 1] = tally->first_rows[q] + (size_t)quantities.items[q].n_thresholds;

    if (tl_ok(ctx))
        check_file(ctx, tally,
                   ftruncate(fileno(tally->file->stream), offset_of(tally, form->steps + 1, 0, 0)) == 0);
    return tally;
}

static void read_counts(tl_ctx *ctx, const tl_tally *tally, off_t offset)
{
    check_file(ctx, tally,
               tl_file_read_at(tally->file->stream, (size_t)offset, tally->counts,
                               tally->points * sizeof *tally->counts));
}

static void write_counts(tl_ctx *ctx, const tl_tally *tally, off_t offset)
{
    FILE *stream = tally->file->stream;
    check_file(ctx, tally,
               fseeko(stream, offset, SEEK_SET) == 0 &&
                   fwrite(tally->counts, sizeof *tally->counts, tally->points, stream) == tally->points &&
                   fflush(stream) == 0);
}

/* Where the variable's field begins among those of a lead. */
static size_t first_value_of(const tl_tally *tally, const tl_variable *variable)
{
    return (size_t)(variable - tl_output(tally->form.variables, 0)) * tally->points;
}

void tl_tally_add(tl_ctx *ctx, const tl_tally *tally, tl_forecast_lead lead)
{
    for (int q = 0; q < tally->form.quantities.count; q++) {
        const tl_quantity *quantity = &tally->form.quantities.items[q];
        bool is_speed = quantity->parts[1] != NULL;
        const float *first = lead.fields + first_value_of(tally, quantity->parts[0]);
        const float *second = is_speed ? lead.fields + first_value_of(tally, quantity->parts[1]) : first;
        for (int t = 0; tl_ok(ctx) && t < quantity->n_thresholds; t++) {
            off_t offset = offset_of(tally, lead.lead, q, t);
            read_counts(ctx, tally, offset);
            for (size_t i = 0; i < tally->points; i++) {
                float value = is_speed ? hypotf(first[i], second[i]) : first[i];
                bool is_gap = isnan(value) || tally->counts[i] == GAP;
                tally->counts[i] =
                    is_gap ? GAP : (uint16_t)(tally->counts[i] + (value >= (float)quantity->thresholds[t]));
            }
            write_counts(ctx, tally, offset);
        }
    }
}

void tl_tally_read(tl_ctx *ctx, const tl_tally *tally, int lead, int quantity, int threshold,
                   float *percentages)
{
    read_counts(ctx, tally, offset_of(tally, lead, quantity, threshold));
    for (size_t i = 0; i < tally->points; i++)
        percentages[i] =
            tally->counts[i] == GAP ? NAN : 100.0F * (float)tally->counts[i] / (float)tally->form.members;
}
