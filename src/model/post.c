#include "model/post.h"

#include "base/text.h"

enum { MAX_POST_PROCESSORS = 256 };

static const char *const place_names[TL_POST_PLACES] = {
    [TL_POST_EVERYWHERE] = "everywhere", [TL_POST_WHERE_ZERO] = "zero", [TL_POST_WHERE_MISSING] = "missing"};

static const tl_post_range clamps[] = {{"relu", 0, INFINITY}, {"hardtanh", -1, 1}, {"hardtanh_0_1", 0, 1}};

const char *tl_post_clamp_name(tl_post_range range)
{
    for (size_t i = 0; i < TL_COUNT(clamps); i++)
        if (clamps[i].low == range.low && clamps[i].high == range.high)
            return clamps[i].name;
    return NULL;
}

bool tl_post_clamp_named(const char *name, tl_post_range *range)
{
    for (size_t i = 0; i < TL_COUNT(clamps); i++) {
        if (tl_equal(clamps[i].name, name)) {
            range->low = clamps[i].low;
            range->high = clamps[i].high;
            return true;
        }
    }
    return false;
}

static void check_output(tl_ctx *ctx, const tl_variables *variables, const char *name)
{
    tl_check(ctx, name && tl_variables_find(variables, name) >= variables->n_forcings,
             "a post-processor names %s, which is not an output of the model", name ? name : "nothing");
}

void tl_post_check(tl_ctx *ctx, tl_post_processors post, const tl_variables *variables)
{
    for (size_t i = 0; tl_ok(ctx) && i < post.count; i++) {
        const tl_post_processor *p = &post.items[i];
        if (p->place != TL_POST_EVERYWHERE)
            check_output(ctx, variables, p->condition);
        for (const tl_post_range *range = p->ranges; range < p->ranges + p->count; range++) {
            check_output(ctx, variables, range->name);
            bool is_one_value = range->low == range->high && isfinite(range->low);
            tl_check(ctx, p->place == TL_POST_WHERE_ZERO ? is_one_value : range->low < range->high,
                     "a post-processor has no valid range for %s", range->name);
        }
    }
}

static tl_post_processor parse_one(tl_ctx *ctx, const json_t *json)
{
    const json_t *listed = tl_json_at(json, "variables");
    tl_post_processor p = {.condition = tl_json_string(json, "condition", NULL),
                           .count = TL_MIN(json_array_size(listed), TL_MAX_VARIABLES),
                           .physical = json_is_true(tl_json_at(json, "physical")),
                           .sees_holes = json_is_true(tl_json_at(json, "sees_holes"))};
    while (p.place < TL_POST_PLACES && !tl_json_has(tl_json_at(json, "where"), place_names[p.place]))
        p.place++;
    tl_check(ctx, p.place < TL_POST_PLACES && p.count == json_array_size(listed),
             "its model has a post-processor that this tlkit does not know; upgrade tlkit");

    p.ranges = TL_NEW(ctx, tl_post_range, p.count);
    for (size_t i = 0; i < p.count; i++) {
        const json_t *range = json_array_get(listed, i);
        p.ranges[i] = (tl_post_range){.name = tl_json_string(range, "name", "nothing"),
                                      .low = tl_json_number(range, "low", -INFINITY),
                                      .high = tl_json_number(range, "high", INFINITY)};
    }
    return p;
}

tl_post_processors tl_post_parse(tl_ctx *ctx, const json_t *list)
{
    size_t count = json_array_size(list);
    if (!tl_require(ctx, count <= MAX_POST_PROCESSORS, "its model has over %d post-processors",
                    MAX_POST_PROCESSORS))
        return (tl_post_processors){0};

    tl_post_processors post = {.items = TL_NEW(ctx, tl_post_processor, count), .count = count};
    for (size_t i = 0; i < count; i++)
        post.items[i] = parse_one(ctx, json_array_get(list, i));
    return post;
}

json_t *tl_post_json(tl_post_processors post)
{
    json_t *list = json_array();
    for (size_t i = 0; i < post.count; i++) {
        const tl_post_processor *p = &post.items[i];
        json_t *ranges = json_array();
        for (const tl_post_range *range = p->ranges; range < p->ranges + p->count; range++)
            json_array_append_new(ranges,
                                  json_pack("{ss so so}", "name", range->name, "low",
                                            tl_json_real(range->low), "high", tl_json_real(range->high)));
        json_array_append_new(list, json_pack("{ss ss* sb sb so}", "where", place_names[p->place],
                                              "condition", p->condition, "physical", p->physical,
                                              "sees_holes", p->sees_holes, "variables", ranges));
    }
    return list;
}
