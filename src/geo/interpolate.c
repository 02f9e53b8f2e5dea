#include "geo/interpolate.h"

#include "base/threads.h"
#include "geo/kdtree.h"

enum { GRAIN = 1024 };

typedef struct {
    const tl_kdtree *tree;
    const tl_vec *from, *to;
    tl_stencil *stencils;
} job;

/* The neighbours in the tangent plane at the place, with weights that add up to 1. */
typedef struct {
    double x[TL_STENCIL], y[TL_STENCIL], weight[TL_STENCIL];
    double mean_x, mean_y;
    double total; /* of the weights before they were scaled */
} neighbourhood;

static neighbourhood lay_out(const tl_vec *from, tl_vec place, const tl_neighbour *near, int count)
{
    neighbourhood n = {0};
    for (int i = 0; i < count; i++) {
        n.weight[i] = 1 / (near[i].chord * near[i].chord);
        n.total += n.weight[i];
    }

    tl_vec axis = fabs(place.z) < 0.5 ? (tl_vec){0, 0, 1} : (tl_vec){1, 0, 0};
    tl_vec east = tl_normalise(tl_cross(axis, place)), north = tl_cross(place, east);
    for (int i = 0; i < count; i++) {
        n.weight[i] /= n.total;
        n.x[i] = tl_dot(from[near[i].index], east);
        n.y[i] = tl_dot(from[near[i].index], north);
        n.mean_x += n.weight[i] * n.x[i];
        n.mean_y += n.weight[i] * n.y[i];
    }
    return n;
}

/* The value at the place is the weighted mean, less the fitted slope times the neighbours' mean offset. */
static tl_stencil fit(const job *j, tl_vec place)
{
    tl_neighbour near[TL_STENCIL];
    tl_stencil s = {.count = (int)tl_kdtree_nearest(j->tree, place, TL_STENCIL, INFINITY, near)};
    if (near[0].chord < TL_SAME_PLACE)
        return (tl_stencil){.index = {near[0].index}, .weight = {1}, .count = 1};

    neighbourhood n = lay_out(j->from, place, near, s.count);
    double xx = 0, xy = 0, yy = 0; /* the covariance of the offsets */
    for (int i = 0; i < s.count; i++) {
        xx += n.weight[i] * (n.x[i] - n.mean_x) * (n.x[i] - n.mean_x);
        xy += n.weight[i] * (n.x[i] - n.mean_x) * (n.y[i] - n.mean_y);
        yy += n.weight[i] * (n.y[i] - n.mean_y) * (n.y[i] - n.mean_y);
    }

    /* Neighbours in one line, as near the pole of a regular grid, say nothing of the slope across it. */
    double ridge = 1e-3 * s.count / n.total;
    double determinant = (xx + ridge) * (yy + ridge) - xy * xy;
    double along_x = ((yy + ridge) * n.mean_x - xy * n.mean_y) / determinant;
    double along_y = ((xx + ridge) * n.mean_y - xy * n.mean_x) / determinant;

    for (int i = 0; i < s.count; i++) {
        s.index[i] = near[i].index;
        s.weight[i] =
            (float)(n.weight[i] * (1 - along_x * (n.x[i] - n.mean_x) - along_y * (n.y[i] - n.mean_y)));
    }
    return s;
}

static void fit_some(void *payload, int64_t begin, int64_t end)
{
    const job *j = payload;
    for (int64_t i = begin; i < end; i++)
        j->stencils[i] = fit(j, j->to[i]);
}

tl_stencil *tl_interpolate_stencils(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to,
                                    size_t n_to)
{
    tl_stencil *stencils = TL_NEW(ctx, tl_stencil, n_to);
    tl_scope scope = tl_scope_open(ctx);
    job j = {.tree = tl_kdtree_new(ctx, from, n_from), .from = from, .to = to, .stencils = stencils};
    tl_parallel_for(ctx, (int64_t)n_to, GRAIN, fit_some, &j);
    tl_scope_close(ctx, scope);
    return stencils;
}

float tl_interpolate(const tl_stencil *stencil, const float *field)
{
    /* In differences from the nearest value, so that a large mean costs no digits. */
    float first = field[stencil->index[0]], change = 0, low = first, high = first;
    for (int i = 1; i < stencil->count; i++) {
        float value = field[stencil->index[i]];
        change += stencil->weight[i] * (value - first);
        low = value < low ? value : low;
        high = value > high ? value : high;
    }

    float value = first + change;
    if (value < low)
        return low;
    return value > high ? high : value;
}
