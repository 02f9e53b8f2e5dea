#include "geo/spline.h"

#include "base/threads.h"
#include "geo/surround.h"

/* A plane has three terms, and a grid's cell four corners. */
enum { PLANE = 3, CORNERS = 4, MOST_UNKNOWNS = TL_MOST_SURROUNDING + PLANE, GRAIN = 1024 };

typedef struct {
    int32_t index[TL_MOST_SURROUNDING]; /* the nearest come first */
    float weight[TL_MOST_SURROUNDING];
    int count;
} stencil;

struct tl_spline {
    const tl_vec *from, *to;
    size_t n_from, n_to;
    int32_t *same;    /* [n_to]: the index of the same place in `from`, or -1 */
    size_t count;     /* of the places without one */
    int32_t *targets; /* [count]: their index in `to` */
    stencil *stencils;
};

/* Gaussian elimination with row pivoting. Column n is the right side, and becomes the solution, which is not
 * finite if the matrix is singular. */
static void solve(double (*rows)[MOST_UNKNOWNS + 1], int n)
{
    for (int c = 0; c < n; c++) {
        int pivot = c;
        for (int r = c + 1; r < n; r++)
            if (fabs(rows[r][c]) > fabs(rows[pivot][c]))
                pivot = r;
        for (int k = c; k <= n; k++) {
            double value = rows[c][k];
            rows[c][k] = rows[pivot][k];
            rows[pivot][k] = value;
        }

        for (int r = c + 1; r < n; r++) {
            double factor = rows[r][c] / rows[c][c];
            for (int k = c + 1; k <= n; k++)
                rows[r][k] -= factor * rows[c][k];
        }
    }

    for (int r = n - 1; r >= 0; r--) {
        for (int k = r + 1; k < n; k++)
            rows[r][n] -= rows[r][k] * rows[k][n];
        rows[r][n] /= rows[r][r];
    }
}

static double cubed_length(double x, double y)
{
    double square = x * x + y * y;
    return square * sqrt(square);
}

/* The weights w that give, at the centre, the function a + b x + c y + sum of d_j |p - p_j|^3 that passes
 * through the neighbours p_j:
 *
 *     | K  P | | w |   | k |     K_ij = |p_i - p_j|^3,  k_i = |p_i|^3
 *     | P' 0 | | m | = | e |     P_i = (1, x_i, y_i),   e = (1, 0, 0)
 *
 * False if the neighbours do not determine it, or if it would amplify their noise. */
static bool weigh_by_spline(const tl_surround *around, float *weights)
{
    const double most_amplification = 4;
    int n = around->count;
    if (n < PLANE)
        return false;

    double unit = hypot(around->x[n - 1], around->y[n - 1]), x[TL_MOST_SURROUNDING], y[TL_MOST_SURROUNDING];
    double rows[MOST_UNKNOWNS][MOST_UNKNOWNS + 1] = {{0}};
    for (int i = 0; i < n; i++) {
        x[i] = around->x[i] / unit;
        y[i] = around->y[i] / unit;
        for (int j = 0; j < i; j++)
            rows[i][j] = rows[j][i] = cubed_length(x[i] - x[j], y[i] - y[j]);
        rows[i][n] = rows[n][i] = 1;
        rows[i][n + 1] = rows[n + 1][i] = x[i];
        rows[i][n + 2] = rows[n + 2][i] = y[i];
        rows[i][n + PLANE] = cubed_length(x[i], y[i]);
    }
    rows[n][n + PLANE] = 1;
    solve(rows, n + PLANE);

    double amplification = 0;
    for (int i = 0; i < n; i++)
        amplification += fabs(rows[i][n + PLANE]);
    if (!(amplification <= most_amplification))
        return false;
    for (int i = 0; i < n; i++)
        weights[i] = (float)rows[i][n + PLANE];
    return true;
}

static void weigh_by_distance(const tl_surround *around, float *weights)
{
    double inverse[TL_MOST_SURROUNDING], total = 0;
    for (int i = 0; i < around->count; i++) {
        inverse[i] = 1 / fmax(cubed_length(around->x[i], around->y[i]), 1e-30);
        total += inverse[i];
    }
    for (int i = 0; i < around->count; i++)
        weights[i] = (float)(inverse[i] / total);
}

static stencil stencil_of(const tl_surround *around)
{
    stencil s = {.count = around->count};
    for (int i = 0; i < s.count; i++)
        s.index[i] = around->index[i];
    if (!weigh_by_spline(around, s.weight))
        weigh_by_distance(around, s.weight);
    return s;
}

typedef struct {
    tl_spline *spline;
    const tl_kdtree *tree;
} fitting;

/* On its own grid, each of a pole's repeated points keeps its own value. */
static bool is_in_step(const tl_spline *spline, size_t i)
{
    return i < spline->n_from && tl_chord(spline->from[i], spline->to[i]) < TL_SAME_PLACE;
}

static void find_same_places(void *payload, int64_t begin, int64_t end)
{
    const fitting *f = payload;
    const tl_spline *spline = f->spline;
    for (int64_t i = begin; i < end; i++) {
        tl_neighbour near = {.index = (int32_t)i};
        bool found = is_in_step(spline, (size_t)i) ||
                     tl_kdtree_nearest(f->tree, spline->to[i], 1, TL_SAME_PLACE, &near) > 0;
        spline->same[i] = found ? near.index : -1;
    }
}

static void fit_stencils(void *payload, int64_t begin, int64_t end)
{
    const fitting *f = payload;
    const tl_spline *spline = f->spline;
    for (int64_t i = begin; i < end; i++) {
        tl_surround around = tl_surround_find(f->tree, spline->from, spline->to[spline->targets[i]]);
        spline->stencils[i] = stencil_of(&around);
    }
}

const tl_spline *tl_spline_new_within(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to,
                                      size_t n_to, const bool *wanted)
{
    tl_spline *spline = TL_NEW(ctx, tl_spline, 1);
    /* Pages that are never written take no memory. */
    *spline = (tl_spline){.from = from,
                          .to = to,
                          .n_from = n_from,
                          .n_to = n_to,
                          .same = TL_NEW(ctx, int32_t, n_to),
                          .targets = TL_NEW(ctx, int32_t, n_to),
                          .stencils = TL_NEW(ctx, stencil, n_to)};

    /* The same points need no search. */
    size_t in_step = 0;
    for (; in_step < n_to && is_in_step(spline, in_step); in_step++)
        spline->same[in_step] = (int32_t)in_step;
    if (in_step == n_to)
        return spline;

    tl_scope scope = tl_scope_open(ctx);
    fitting f = {spline, tl_kdtree_new(ctx, from, n_from)};
    tl_parallel_for(ctx, (int64_t)n_to, GRAIN, find_same_places, &f);
    for (size_t i = 0; i < n_to; i++)
        if (spline->same[i] < 0 && (!wanted || wanted[i]))
            spline->targets[spline->count++] = (int32_t)i;
    tl_parallel_for(ctx, (int64_t)spline->count, GRAIN, fit_stencils, &f);
    tl_scope_close(ctx, scope);
    return spline;
}

const tl_spline *tl_spline_new(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to, size_t n_to)
{
    return tl_spline_new_within(ctx, from, n_from, to, n_to, NULL);
}

bool tl_spline_interpolates(const tl_spline *spline)
{
    return spline->count > 0;
}

typedef struct {
    float low, high;
} range;

/* NaN stays NaN. */
static float clamp(float value, range limits)
{
    if (value < limits.low)
        return limits.low;
    return value > limits.high ? limits.high : value;
}

/* NaN is passed over. */
static void widen(range *limits, float value)
{
    limits->low = value < limits->low ? value : limits->low;
    limits->high = value > limits->high ? value : limits->high;
}

/* In differences from the nearest value, so that a large mean costs no digits. */
static float weighted_sum(const stencil *s, const float *field)
{
    float nearest = field[s->index[0]], change = 0;
    for (int i = 1; i < s->count; i++)
        change += s->weight[i] * (field[s->index[i]] - nearest);
    return nearest + change;
}

/* A spline through those neighbours that are not masked. It may have to extrapolate, so it keeps to their
 * range. */
static float beside_mask(const tl_spline *spline, const stencil *s, tl_vec place, const float *field)
{
    tl_surround around = tl_surround_at(place);
    range limits = {INFINITY, -INFINITY};
    for (int i = 0; i < s->count && (i < CORNERS || around.count > 0); i++) {
        if (isnan(field[s->index[i]]))
            continue;
        tl_surround_add(&around, spline->from, s->index[i]);
        widen(&limits, field[s->index[i]]);
    }
    if (around.count == 0)
        return NAN;

    stencil present = stencil_of(&around);
    return clamp(weighted_sum(&present, field), limits);
}

/* Where the nearest values are equal, as in dry weather, the spline's ripples are no part of the field. */
static bool is_level(const stencil *s, const float *field)
{
    for (int i = 1; i < TL_MIN(s->count, CORNERS); i++)
        if (field[s->index[i]] != field[s->index[0]])
            return false;
    return true;
}

typedef struct {
    const tl_spline *spline;
    const float *field;
    range limits;
    float *out;
} application;

static void apply_stencils(void *payload, int64_t begin, int64_t end)
{
    const application *a = payload;
    for (int64_t i = begin; i < end; i++) {
        const stencil *s = &a->spline->stencils[i];
        int32_t target = a->spline->targets[i];
        float value = is_level(s, a->field) ? a->field[s->index[0]] : weighted_sum(s, a->field);
        if (isnan(value))
            value = beside_mask(a->spline, s, a->spline->to[target], a->field);
        a->out[target] = clamp(value, a->limits);
    }
}

void tl_spline_apply(tl_ctx *ctx, const tl_spline *spline, const float *field, float *out)
{
    for (size_t i = 0; i < spline->n_to; i++)
        out[i] = spline->same[i] >= 0 ? field[spline->same[i]] : NAN;
    if (spline->count == 0)
        return;

    application a = {spline, field, {INFINITY, -INFINITY}, out};
    for (size_t i = 0; i < spline->n_from; i++)
        widen(&a.limits, field[i]);
    tl_parallel_for(ctx, (int64_t)spline->count, GRAIN, apply_stencils, &a);
}
