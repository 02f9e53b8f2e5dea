#include "nowcast/evolution/members.h"

#include "base/memory.h"
#include "base/ops.h"
#include "base/text.h"
#include "nowcast/evolution/bands.h"
#include "nowcast/evolution/features.h"
#include "nowcast/evolution/matching.h"
#include "nowcast/evolution/network.h"
#include "nowcast/motion/advection.h"
#include "nowcast/settings.h"

#include <string.h>

enum { ANTICIPATING_MEMBERS = 32, HALVINGS = 24 };

/* In standard deviations. Guidance needs no more, and the halvings then find a shift to within 1e-5. */
static const double largest_shift = 50;

/* What all members of a start share. */
typedef struct {
    const tl_nowcaster *nowcaster;
    const float *latest; /* the last frame of the context */
    tl_band_area area;
    tl_tensor *grids;             /* [lead] */
    tl_distribution distribution; /* of all leads; its weights include the gains of the bands */
    tl_tensor tables;             /* [lead, root]: the matched values */
    tl_tensor shares; /* [row, column]: of each pixel in a frame's mean, and 0 where it is masked */
} ensemble;

/* [lead, row, column] */
static const tl_position *trace_origins(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_motion *motion)
{
    size_t pixels = tl_nowcaster_pixels(nowcaster);
    tl_position *all = TL_NEW(ctx, tl_position, (size_t)nowcaster->frames * pixels);
    tl_position *origins = tl_advection_begin(ctx, nowcaster->domain.rows, nowcaster->domain.columns);
    for (int lead = 0; lead < nowcaster->frames; lead++) {
        tl_advection_trace(ctx, motion, origins, pixels);
        memcpy(all + (size_t)lead * pixels, origins, pixels * sizeof *origins);
    }
    return all;
}

/* The pixels pass in runs that keep a GPU busy, or stay in a CPU's caches. */
static tl_distribution evaluate_lead(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_features *features,
                                     int lead, const tl_position *origins)
{
    tl_pass pass = {.on = nowcaster->model->on, .forward_only = true};
    int64_t pixels = (int64_t)tl_nowcaster_pixels(nowcaster),
            most = pass.on.device == TS_CPU ? 1 << 12 : 1 << 18;
    size_t runs = (size_t)tl_divide_up(pixels, most);
    tl_tensor *outputs = TL_NEW(ctx, tl_tensor, runs);

    for (size_t r = 0; tl_ok(ctx) && r < runs; r++) {
        tl_scope scope = tl_scope_open(ctx);
        int64_t first = (int64_t)r * most, count = TL_MIN(most, pixels - first);
        tl_feature_run run = {
            .lead = lead, .first = (size_t)first, .count = (size_t)count, .origins = origins};
        tl_tensor inputs = tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(count, TL_FEATURES));
        float *values = tl_floats(ctx, inputs);
        if (values)
            tl_features_write(ctx, features, run, values);
        inputs = tl_convert(ctx, inputs, TS_FLOAT32, pass.on.device);
        outputs[r] = tl_scope_return(
            ctx, scope, tl_evolution_evaluate(ctx, nowcaster->model->nets[TL_EVOLUTION], pass, inputs));
    }

    tl_shape frame = TL_SHAPE(1, nowcaster->domain.rows, nowcaster->domain.columns, -1);
    return tl_evolution_distribution(ctx, tl_reshape(ctx, tl_cat(ctx, 0, outputs, runs), frame));
}

static tl_tensor table_of(tl_ctx *ctx, const ensemble *e, tl_distribution d, const tl_position *origins)
{
    const tl_nowcaster *nowcaster = e->nowcaster;
    double sum = tl_item(ctx, TL_OP("sum", TL_T(tl_add(ctx, d.weights, tl_add(ctx, d.centre, d.spread)))));
    tl_check(ctx, isfinite(sum),
             "the nowcast is not finite; train the nowcaster again, with a lower train.lr");

    tl_matched_lead lead = {.echo = nowcaster->domain.radar->echo,
                            .latest = {.values = e->latest,
                                       .count = 1,
                                       .rows = nowcaster->domain.rows,
                                       .columns = nowcaster->domain.columns},
                            .origins = origins,
                            .centre = tl_read(ctx, d.centre),
                            .spread = tl_read(ctx, d.spread)};
    float *table = TL_NEW(ctx, float, TL_MATCHED_ROOTS);
    if (tl_ok(ctx))
        tl_matching_table(ctx, lead, tl_nowcast_settings(nowcaster->recipe)->nowcast.matching, table);
    return tl_from_floats(ctx, table, nowcaster->model->on.device, TL_SHAPE(TL_MATCHED_ROOTS));
}

/* Fills the ensemble's tensors, which have their sizes already. */
static void evaluate(tl_ctx *ctx, ensemble *e, tl_frames context)
{
    const tl_nowcaster *nowcaster = e->nowcaster;
    size_t pixels = tl_nowcaster_pixels(nowcaster);
    tl_scope whole = tl_scope_open(ctx);
    tl_features features = tl_features_new(ctx, nowcaster->domain.radar->echo, context);
    const tl_position *origins = trace_origins(ctx, nowcaster, &features.motion);
    e->area = tl_bands_cover(origins, (size_t)nowcaster->frames * pixels, context.rows, context.columns);

    for (int lead = 0; tl_ok(ctx) && lead < nowcaster->frames; lead++, origins += pixels) {
        tl_scope scope = tl_scope_open(ctx);
        tl_distribution d = evaluate_lead(ctx, nowcaster, &features, lead + 1, origins);
        tl_band_places places = tl_bands_locate(ctx, nowcaster->model->on.device, e->area, origins,
                                                context.rows, context.columns);
        tl_copy(ctx, e->grids[lead], places.grid);
        tl_copy(ctx, tl_select(ctx, e->tables, lead), table_of(ctx, e, d, origins));
        tl_copy(ctx, tl_narrow(ctx, e->distribution.centre, 0, lead, 1), d.centre);
        tl_copy(ctx, tl_narrow(ctx, e->distribution.spread, 0, lead, 1), d.spread);
        tl_copy(ctx, tl_narrow(ctx, e->distribution.weights, 0, lead, 1),
                tl_mul(ctx, d.weights, places.gains));
        tl_scope_close(ctx, scope);
    }
    tl_scope_close(ctx, whole);
}

static ensemble ensemble_of(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context)
{
    int leads = nowcaster->frames, rows = nowcaster->domain.rows, columns = nowcaster->domain.columns;
    ts_device device = nowcaster->model->on.device;
    tl_keep_freed_memory();
    ensemble e = {
        .nowcaster = nowcaster,
        .latest = context + (size_t)(nowcaster->context - 1) * tl_nowcaster_pixels(nowcaster),
        .grids = TL_NEW(ctx, tl_tensor, (size_t)leads),
        .tables = tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(leads, TL_MATCHED_ROOTS)),
        .distribution = {.centre = tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(leads, 1, rows, columns)),
                         .spread = tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(leads, 1, rows, columns)),
                         .weights =
                             tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(leads, TL_BANDS, rows, columns))}};
    for (int lead = 0; lead < leads; lead++)
        e.grids[lead] = tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(1, rows, columns, 2));

    tl_tensor latest = tl_from_floats(ctx, e.latest, device, TL_SHAPE(rows, columns));
    tl_tensor seen = tl_cast(ctx, TL_OP("logical_not", TL_T(TL_OP("isnan", TL_T(latest)))), TS_FLOAT32);
    double count = tl_item(ctx, TL_OP("sum", TL_T(seen)));
    if (!tl_require(ctx, count > 0,
                    "the last frame of the context is masked everywhere; choose another date"))
        return e;
    e.shares = tl_scale(ctx, seen, 1 / count);

    evaluate(ctx, &e,
             (tl_frames){.values = context, .count = nowcaster->context, .rows = rows, .columns = columns});
    return e;
}

/* A member's standard normal z, as [lead, 1, row, column]. */
static tl_tensor draw(tl_ctx *ctx, const ensemble *e, uint64_t key)
{
    const tl_nowcaster *nowcaster = e->nowcaster;
    tl_placement on = nowcaster->model->on;
    double km = nowcaster->domain.radar->pixel_km * nowcaster->domain.pooling;
    tl_tensor z = TL_OP("empty_like", TL_T(e->distribution.centre));
    tl_lattices lattices = tl_bands_draw(ctx, on, e->area, &key, 1, 1);

    for (int lead = 1; lead <= nowcaster->frames; lead++) {
        tl_scope scope = tl_scope_open(ctx);
        if (lead > 1)
            tl_bands_advance(ctx, lattices, tl_bands_draw(ctx, on, e->area, &key, 1, lead), lead,
                             (double)nowcaster->timestep / 60, km);
        tl_tensor noise = tl_bands_read(ctx, lattices, e->grids[lead - 1]);
        TL_OP("mul_.Tensor", TL_T(noise), TL_T(tl_select(ctx, e->distribution.weights, lead - 1)));
        tl_copy(ctx, tl_select(ctx, z, lead - 1), tl_sum(ctx, noise, 1));
        tl_scope_close(ctx, scope);
    }
    return z;
}

static tl_tensor values_of(tl_ctx *ctx, const ensemble *e, tl_tensor z)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor roots = TL_OP("addcmul", TL_T(e->distribution.centre), TL_T(e->distribution.spread), TL_T(z));
    TL_OP("div_.Scalar", TL_T(roots), TL_R(tl_matching_step(e->nowcaster->domain.radar->echo)));
    TL_OP("clamp_", TL_T(TL_OP("round_", TL_T(roots))), TL_R(0), TL_R(TL_MATCHED_ROOTS - 1));
    tl_tensor entries = tl_reshape(ctx, tl_cast(ctx, roots, TS_INT64), TL_SHAPE(e->nowcaster->frames, -1));
    tl_tensor values = TL_OP("gather", TL_T(e->tables), TL_I(1), TL_T(entries));
    return tl_scope_return(ctx, scope, TL_OP("reshape_as", TL_T(values), TL_T(z)));
}

static tl_tensor shifted(tl_ctx *ctx, tl_tensor z, double shift)
{
    return TL_OP("add.Scalar", TL_T(z), TL_R(shift));
}

/* The mean over all leads and unmasked pixels. */
static double intensity_of(tl_ctx *ctx, const ensemble *e, tl_tensor z, double shift)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor values = values_of(ctx, e, shifted(ctx, z, shift));
    double sum = tl_item(ctx, TL_OP("sum", TL_T(tl_mul(ctx, values, e->shares))));
    tl_scope_close(ctx, scope);
    return sum / e->nowcaster->frames;
}

/* Shifts the noise until the member has the intensity that is wanted. Every pixel rises with the shift, and
 * the most where it is least certain. */
static tl_tensor guide(tl_ctx *ctx, const ensemble *e, const tl_sampling *sampling, tl_tensor z)
{
    double high = fmin(sampling->strength, largest_shift), low = -high;
    for (int i = 0; tl_ok(ctx) && i < HALVINGS; i++) {
        double middle = (low + high) / 2;
        if (intensity_of(ctx, e, z, middle) > sampling->target)
            high = middle;
        else
            low = middle;
    }
    return shifted(ctx, z, low);
}

tl_anticipation tl_evolution_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context)
{
    tl_scope whole = tl_scope_open(ctx);
    ensemble e = ensemble_of(ctx, nowcaster, context);
    double sum = 0, squares = 0;
    for (int member = 0; tl_ok(ctx) && member < ANTICIPATING_MEMBERS; member++) {
        tl_scope scope = tl_scope_open(ctx);
        double intensity = intensity_of(ctx, &e, draw(ctx, &e, tl_sampling_key(0, member)), 0);
        sum += intensity;
        squares += intensity * intensity;
        tl_scope_close(ctx, scope);
    }
    tl_scope_close(ctx, whole);

    double mean = sum / ANTICIPATING_MEMBERS, variance = (squares - sum * mean) / (ANTICIPATING_MEMBERS - 1);
    return (tl_anticipation){.mean = mean, .deviation = sqrt(fmax(variance, 0))};
}

/* Brings a member to the host, and masks it. */
static const float *masked_frames(tl_ctx *ctx, const ensemble *e, tl_tensor member)
{
    float *values = tl_floats(ctx, tl_convert(ctx, member, TS_FLOAT32, TS_CPU));
    size_t pixels = tl_nowcaster_pixels(e->nowcaster);
    for (size_t lead = 0; values && lead < (size_t)e->nowcaster->frames; lead++) {
        float *frame = values + lead * pixels;
        for (size_t i = 0; i < pixels; i++)
            frame[i] = isnan(e->latest[i]) ? NAN : frame[i];
    }
    return values;
}

void tl_evolution_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                          const float *context, int first, int count, tl_member_sink *sink, void *payload)
{
    if (!tl_require(ctx, !sampling->constraint || tl_equal(sampling->constraint, "intensity"),
                    "%s can be guided only to an intensity; for the %s, train PreDiff, as "
                    "recipes/nowcast-nbody.yaml does",
                    nowcaster->path, sampling->constraint))
        return;
    tl_scope whole = tl_scope_open(ctx);
    ensemble e = ensemble_of(ctx, nowcaster, context);

    for (int member = first; tl_ok(ctx) && member < first + count; member++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor z = draw(ctx, &e, tl_sampling_key(sampling->seed, member));
        if (sampling->constraint)
            z = guide(ctx, &e, sampling, z);
        const float *frames = masked_frames(ctx, &e, values_of(ctx, &e, z));
        if (tl_ok(ctx))
            sink(ctx, member, frames, payload);
        tl_scope_close(ctx, scope);
    }
    tl_scope_close(ctx, whole);
}
