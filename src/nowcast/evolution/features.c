#include "nowcast/evolution/features.h"

#include "base/threads.h"
#include "nowcast/domain.h"
#include "nowcast/evolution/roots.h"
#include "nowcast/motion/advection.h"

#include <string.h>

/* Each kind of field is averaged over SCALES neighbourhoods, whose standard deviations are 0, 1, 2.2, 4.6,
 * 9.2 and 18 pixels. A trend is the change of the level along the motion, over the last step, over half of
 * the context, or over all of it. Unrest is the size of the first, and tells how fast echoes lose their
 * shape. */
enum { MEAN, MEAN_SQUARE, LEVEL, LAST_TREND, HALF_TREND, WHOLE_TREND, UNREST, SEEN, KINDS };
enum { SCALES = 6, FIELDS = SCALES * KINDS };

/* These features follow the fields. The first are levels at the pixel itself, for echoes that stand still. */
enum { LEVELS_HERE = 4, LOG_LEAD = FIELDS + LEVELS_HERE, INVERSE_LEAD, FROM_BEYOND, TRAVELLED };
_Static_assert(TRAVELLED + 1 == TL_FEATURES, "every feature is written");

/* These factors bring the fields to a size of about 1. */
static const float of_levels = 3, of_trends = 6;

/* A frame's pixels, each with the nearest one that is not masked. */
typedef struct {
    int rows, columns;
    tl_position *nearest; /* [row, column]; infinitely far while none is known */
} coverage;

static float distance(tl_position a, tl_position b)
{
    return sqrtf((a.row - b.row) * (a.row - b.row) + (a.column - b.column) * (a.column - b.column));
}

/* One sweep of a distance transform: forward if `direction` is 1, and backward if it is -1. */
static void sweep(coverage c, int direction)
{
    static const int passed[][2] = {{0, -1}, {-1, -1}, {-1, 0}, {-1, 1}};
    for (int i = 0; i < c.rows; i++) {
        for (int j = 0; j < c.columns; j++) {
            int row = direction > 0 ? i : c.rows - 1 - i, column = direction > 0 ? j : c.columns - 1 - j;
            tl_position here = {(float)row, (float)column}, *best = &c.nearest[row * c.columns + column];
            for (size_t n = 0; n < TL_COUNT(passed) && distance(here, *best) > 0; n++) {
                int y = row + direction * passed[n][0], x = column + direction * passed[n][1];
                bool inside = y >= 0 && y < c.rows && x >= 0 && x < c.columns;
                if (inside && distance(here, c.nearest[y * c.columns + x]) < distance(here, *best))
                    *best = c.nearest[y * c.columns + x];
            }
        }
    }
}

/* A masked pixel takes the fields of the nearest unmasked one, as a place outside the frame does. */
static void fill_masked(tl_ctx *ctx, tl_features *features, const float *latest)
{
    tl_image beyond = features->beyond;
    coverage c = {.rows = beyond.rows,
                  .columns = beyond.columns,
                  .nearest = tl_advection_begin(ctx, beyond.rows, beyond.columns)};
    for (size_t i = 0; i < tl_image_size(beyond); i++)
        if (isnan(latest[i]))
            c.nearest[i] = (tl_position){INFINITY, INFINITY};
    sweep(c, 1);
    sweep(c, -1);

    size_t i = 0;
    for (int row = 0; row < c.rows; row++) {
        for (int column = 0; column < c.columns; column++, i++) {
            if (!isnan(latest[i]) || isinf(c.nearest[i].row))
                continue;
            beyond.values[i] = distance((tl_position){(float)row, (float)column}, c.nearest[i]);
            memcpy(features->fields + i * FIELDS,
                   features->fields + tl_image_nearest(beyond, c.nearest[i]) * FIELDS,
                   FIELDS * sizeof(float));
        }
    }
}

/* The levels less those of an earlier frame at the origins. It is zero where either is not known. */
static void find_trend(tl_image levels, tl_image before, const tl_position *origins, tl_image trend)
{
    for (size_t i = 0; i < tl_image_size(before); i++) {
        float change = levels.values[i] - tl_image_interpolate(before, tl_image_locate(before, origins[i]));
        trend.values[i] = tl_image_contains(before, origins[i]) && !isnan(change) ? change : 0;
    }
}

/* kinds: [KINDS], at single pixels. All are zero where the latest frame is masked. */
static void find_kinds(tl_ctx *ctx, tl_echo echo, tl_frames context, const tl_motion *motion, tl_image *kinds)
{
    size_t pixels = tl_image_size(kinds[LEVEL]);
    const float *latest = context.values + (size_t)(context.count - 1) * pixels;
    tl_image levels = tl_motion_levels(ctx, echo, context, context.count - 1);

    const int lags[KINDS] = {
        [LAST_TREND] = 1, [HALF_TREND] = context.count / 2, [WHOLE_TREND] = context.count - 1};
    tl_position *origins = tl_advection_begin(ctx, context.rows, context.columns);
    for (int lag = 1; lag < context.count; lag++) {
        tl_advection_trace(ctx, motion, origins, pixels);
        for (int kind = LAST_TREND; kind <= WHOLE_TREND; kind++)
            if (lags[kind] == lag)
                find_trend(levels, tl_motion_levels(ctx, echo, context, context.count - 1 - lag), origins,
                           kinds[kind]);
    }

    float most = tl_value_of(echo, INFINITY);
    for (size_t i = 0; i < pixels; i++) {
        bool seen = !isnan(latest[i]);
        float value = seen ? TL_MIN(latest[i], most) : 0;
        kinds[MEAN].values[i] = value;
        kinds[MEAN_SQUARE].values[i] = value * value;
        kinds[LEVEL].values[i] = seen ? levels.values[i] : 0;
        kinds[UNREST].values[i] = fabsf(kinds[LAST_TREND].values[i]);
        kinds[SEEN].values[i] = seen ? 1 : 0;
    }
}

/* Turns the sums over a neighbourhood into means over its unmasked pixels. out: [pixel, FIELDS]. */
static void store_scale(tl_root_scale scale, const tl_image *kinds, float *out)
{
    for (size_t i = 0; i < tl_image_size(kinds[SEEN]); i++, out += FIELDS) {
        float seen = kinds[SEEN].values[i], per_seen = seen > 0 ? 1 / seen : 0;
        out[MEAN] = tl_roots_of(scale, kinds[MEAN].values[i] * per_seen);
        out[MEAN_SQUARE] = tl_roots_of(scale, sqrtf(kinds[MEAN_SQUARE].values[i] * per_seen));
        out[LEVEL] = of_levels * kinds[LEVEL].values[i] * per_seen;
        for (int kind = LAST_TREND; kind <= UNREST; kind++)
            out[kind] = of_trends * kinds[kind].values[i] * per_seen;
        out[SEEN] = 1 - seen;
    }
}

tl_features tl_features_new(tl_ctx *ctx, tl_echo echo, tl_frames context)
{
    size_t pixels = (size_t)context.rows * (size_t)context.columns;
    tl_features features = {.motion = tl_motion_estimate(ctx, echo, context),
                            .beyond = tl_image_new(ctx, context.rows, context.columns),
                            .fields = TL_NEW(ctx, float, pixels * FIELDS)};

    tl_scope scope = tl_scope_open(ctx);
    tl_image kinds[KINDS];
    for (int kind = 0; kind < KINDS; kind++)
        kinds[kind] = tl_image_new(ctx, context.rows, context.columns);
    find_kinds(ctx, echo, context, &features.motion, kinds);

    for (int scale = 0; scale < SCALES; scale++) {
        for (int kind = 0; scale > 0 && kind < KINDS; kind++)
            tl_image_blur(ctx, kinds[kind], 1 << (scale - 1));
        store_scale(tl_roots_scale(echo), kinds, features.fields + (size_t)scale * KINDS);
    }
    fill_masked(ctx, &features, context.values + (size_t)(context.count - 1) * pixels);
    tl_scope_close(ctx, scope);
    return features;
}

typedef struct {
    const tl_features *features;
    tl_feature_run run;
    float *out;
} writing;

/* From 0 to 2. It tells short distances apart, and long ones hardly. */
static float saturate(float pixels)
{
    return 2 - 16 / (pixels + 8);
}

static void interpolate_fields(const float *restrict fields, tl_bilinear at, float *restrict out)
{
    const float *upper = fields + at.first * FIELDS, *lower = upper + at.down * FIELDS;
    size_t right = at.right * FIELDS;
    for (size_t f = 0; f < FIELDS; f++) {
        float above = upper[f] + at.right_share * (upper[right + f] - upper[f]);
        float below = lower[f] + at.right_share * (lower[right + f] - lower[f]);
        out[f] = above + at.lower_share * (below - above);
    }
}

static void write_pixels(void *payload, int64_t begin, int64_t end)
{
    static const size_t scales_here[LEVELS_HERE] = {1, 2, 3, 5};
    const writing *w = payload;
    tl_image beyond = w->features->beyond;
    float log_lead = logf((float)w->run.lead);

    for (int64_t n = begin; n < end; n++) {
        size_t i = w->run.first + (size_t)n, row = i / (size_t)beyond.columns;
        tl_position here = {(float)row, (float)(i % (size_t)beyond.columns)}, origin = w->run.origins[i];
        tl_position on_edge = {tl_image_clamp(origin.row, beyond.rows),
                               tl_image_clamp(origin.column, beyond.columns)};
        tl_bilinear around = tl_image_locate(beyond, origin);
        float *out = w->out + n * TL_FEATURES;

        interpolate_fields(w->features->fields, around, out);
        for (int level = 0; level < LEVELS_HERE; level++)
            out[FIELDS + level] = w->features->fields[i * FIELDS + scales_here[level] * KINDS + LEVEL];
        out[LOG_LEAD] = log_lead;
        out[INVERSE_LEAD] = 2 / (float)w->run.lead;
        out[FROM_BEYOND] = saturate(distance(origin, on_edge) + tl_image_interpolate(beyond, around));
        out[TRAVELLED] = saturate(distance(origin, here));
    }
}

void tl_features_write(tl_ctx *ctx, const tl_features *features, tl_feature_run run, float *out)
{
    writing w = {.features = features, .run = run};
    w.out = out;
    tl_parallel_for(ctx, (int64_t)run.count, 1024, write_pixels, &w);
}
