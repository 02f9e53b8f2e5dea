#include "geo/interpolate.h"

#include "base/threads.h"
#include "geo/kdtree.h"

typedef struct {
    const tl_kdtree *tree;
    const tl_vec *from, *to;
    tl_stencil *stencils;
} job;

static tl_stencil fit(const job *j, tl_vec place)
{
    tl_neighbour near[TL_STENCIL];
    tl_stencil s = {.count = (int)tl_kdtree_nearest(j->tree, place, TL_STENCIL, INFINITY, near)};
    if (near[0].chord < TL_SAME_PLACE)
        return (tl_stencil){{near[0].index}, {1}, 1};
    tl_vec east = tl_normalise(tl_cross(fabs(place.z) < 0.5 ? (tl_vec){0, 0, 1} : (tl_vec){1, 0, 0}, place)),
           north = tl_cross(place, east);
    double w[TL_STENCIL], x[TL_STENCIL], y[TL_STENCIL], total = 0, mean_x = 0, mean_y = 0, xx = 0, xy = 0,
                                                        yy = 0;
    for (int i = 0; i < s.count; i++)
        total += w[i] = 1 / (near[i].chord * near[i].chord);
    for (int i = 0; i < s.count; i++) {
        w[i] /= total;
        mean_x += w[i] * (x[i] = tl_dot(j->from[near[i].index], east));
        mean_y += w[i] * (y[i] = tl_dot(j->from[near[i].index], north));
    }
    for (int i = 0; i < s.count; i++) {
        xx += w[i] * (x[i] - mean_x) * (x[i] - mean_x);
        xy += w[i] * (x[i] - mean_x) * (y[i] - mean_y);
        yy += w[i] * (y[i] - mean_y) * (y[i] - mean_y);
    }
    /* Neighbours in one line, as near the pole of a regular grid, say nothing of the slope across it. */
    double ridge = 1e-3 * s.count / total, determinant = (xx + ridge) * (yy + ridge) - xy * xy,
           along_x = ((yy + ridge) * mean_x - xy * mean_y) / determinant,
           along_y = ((xx + ridge) * mean_y - xy * mean_x) / determinant;
    for (int i = 0; i < s.count; i++) {
        s.index[i] = near[i].index;
        s.weight[i] = (float)(w[i] * (1 - along_x * (x[i] - mean_x) - along_y * (y[i] - mean_y)));
    }
    return s;
}

static void fit_some(void *payload, int64_t begin, int64_t end)
{
    const job *j = payload;
    for (int64_t i = begin; i < end; i++)
        j->stencils[i] = fit(j, j->to[i]);
}

tl_stencil *tl_stencils_new(tl_ctx *ctx, const tl_vec *from, size_t n_from, const tl_vec *to, size_t n_to)
{
    tl_stencil *stencils = TL_NEW(ctx, tl_stencil, n_to);
    tl_scope scope = tl_scope_open(ctx);
    tl_parallel_for(ctx, (int64_t)n_to, 1024, fit_some,
                    &(job){tl_kdtree_new(ctx, from, n_from), from, to, stencils});
    tl_scope_close(ctx, scope);
    return stencils;
}

float tl_interpolate(const tl_stencil *stencil, const float *field)
{
    float first = field[stencil->index[0]], change = 0, low = first, high = first;
    for (int i = 1; i < stencil->count; i++) {
        float value = field[stencil->index[i]];
        change += stencil->weight[i] * (value - first);
        low = value < low ? value : low;
        high = value > high ? value : high;
    }
    float value = first + change;
    return value < low ? low : value > high ? high : value;
}
