#include "dataset/views/nested_cutout.h"

#include "base/file.h"
#include "dataset/cutout.h"
#include "formats/npz.h"
#include "geo/kdtree.h"

#include <string.h>

/* Each region is cut out of all later grids, so the work grows with the square of their number. */
enum { MAX_GRIDS = 32 };

static double option(tl_ctx *ctx, const json_t *options, const char *key, double otherwise)
{
    const json_t *value = json_object_get(options, key);
    if (!value)
        return otherwise;
    tl_check(ctx, json_is_number(value) && json_number_value(value) >= 0, "%s must be a number from 0 on",
             key);
    return json_number_value(value);
}

static tl_cutout_rule rule_of(tl_ctx *ctx, const json_t *options)
{
    tl_cutout_rule rule = TL_USUAL_CUTOUT;
    rule.as_anemoi = true;
    rule.min_distance_km = option(ctx, options, "min_distance_km", rule.min_distance_km);
    rule.max_distance_km = option(ctx, options, "max_distance_km", rule.max_distance_km);
    rule.cropping_distance = option(ctx, options, "cropping_distance", rule.cropping_distance);

    double neighbours = option(ctx, options, "neighbours", (double)rule.neighbours);
    if (tl_require(ctx, neighbours >= 3 && neighbours <= TL_MAX_NEIGHBOURS && neighbours == floor(neighbours),
                   "neighbours must be a whole number from 3 to %d", TL_MAX_NEIGHBOURS))
        rule.neighbours = (size_t)neighbours;
    return rule;
}

/* Anemoi cuts one region out of another only if two of their points are less than a degree apart, on a flat
 * map of latitudes and longitudes. */
static bool regions_overlap(tl_ctx *ctx, const tl_dataset *inner, const tl_dataset *outer)
{
    tl_vec *on_map = TL_NEW(ctx, tl_vec, inner->n_points);
    for (size_t i = 0; i < inner->n_points; i++)
        on_map[i] = (tl_vec){.x = inner->latitudes[i], .y = inner->longitudes[i]};
    const tl_kdtree *tree = tl_kdtree_new(ctx, on_map, inner->n_points);

    for (size_t i = 0; i < outer->n_points; i++) {
        tl_neighbour nearest;
        tl_vec place = {.x = outer->latitudes[i], .y = outer->longitudes[i]};
        if (tl_kdtree_nearest(tree, place, 1, 1, &nearest) > 0 && nearest.chord < 1)
            return true;
    }
    return false;
}

static void compute_masks(tl_ctx *ctx, const tl_dataset *const *grids, size_t count, tl_cutout_rule stated,
                          bool **keep)
{
    for (size_t outer = 1; outer < count; outer++) {
        for (size_t inner = 0; tl_ok(ctx) && inner < outer; inner++) {
            tl_scope scope = tl_scope_open(ctx);
            if (outer + 1 == count || regions_overlap(ctx, grids[inner], grids[outer])) {
                tl_part region = tl_cutout_select(ctx, grids[inner], NULL);
                tl_cutout_rule rule = stated;
                const bool *outside = tl_cutout_mask_by(ctx, grids[outer], &region, &rule);
                for (size_t i = 0; i < grids[outer]->n_points; i++)
                    keep[outer][i] &= outside[i];
            }
            tl_scope_close(ctx, scope);
        }
    }
}

static void read_masks(tl_ctx *ctx, const tl_dataset *const *grids, size_t count, const char *path,
                       bool **keep)
{
    tl_scope scope = tl_scope_labelled(ctx, path);
    const tl_npz *cache = tl_npz_open(ctx, path);
    for (size_t g = 0; tl_ok(ctx) && g < count; g++) {
        tl_npz_values mask =
            tl_npz_array(ctx, cache, g + 1 == count ? "global" : tl_format(ctx, "lam_%zu", g));
        tl_check(ctx, mask.count == grids[g]->n_points,
                 "it has a mask of %zu points for %s, which has %zu; remove the key cache", mask.count,
                 grids[g]->path, grids[g]->n_points);
        for (size_t i = 0; tl_ok(ctx) && i < mask.count; i++)
            keep[g][i] = mask.values[i] != 0;
    }
    tl_check(ctx, memchr(keep[0], true, grids[0]->n_points), "it keeps no point of %s; remove the key cache",
             grids[0]->path);
    tl_scope_close(ctx, scope);
}

bool **tl_nested_cutout(tl_ctx *ctx, const tl_dataset *const *grids, size_t count, const json_t *options)
{
    tl_cutout_rule rule = rule_of(ctx, options);
    if (!tl_require(ctx, count >= 2 && count <= MAX_GRIDS,
                    "cutout must list 2 to %d datasets: the regions, and then the globe", MAX_GRIDS))
        return NULL;

    bool **keep = TL_NEW(ctx, bool *, count);
    for (size_t g = 0; g < count; g++)
        keep[g] = memset(TL_NEW(ctx, bool, grids[g]->n_points), true, grids[g]->n_points);

    const char *cache = tl_json_string(options, "cache", "");
    if (tl_path_is_address(cache) || tl_path_exists(cache))
        read_masks(ctx, grids, count, cache, keep);
    else
        compute_masks(ctx, grids, count, rule, keep);
    return keep;
}
