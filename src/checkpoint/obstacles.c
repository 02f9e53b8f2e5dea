#include "checkpoint/obstacles.h"

#include "base/text.h"

enum { MAX_LISTED = 200, MAX_NAMED = 3 };

static const char *const stop_names[] = {[TL_STOPS_FORECASTS] = "forecasts",
                                         [TL_STOPS_TRAINING] = "training",
                                         [TL_STOPS_NEW_GRAPHS] = "new graphs"};

static bool does_stop(const json_t *obstacle, tl_stops stops)
{
    return tl_json_has(tl_json_at(obstacle, "stops"), stop_names[stops]);
}

size_t tl_obstacles_count(const json_t *description, tl_stops stops)
{
    const json_t *list = tl_json_at(description, "obstacles");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += does_stop(json_array_get(list, i), stops);
    return count;
}

void tl_obstacles_add(json_t *description, tl_stops stops, const char *cause, const char *remedy)
{
    if (!tl_json_at(description, "obstacles"))
        json_object_set_new(description, "obstacles", json_array());
    if (tl_obstacles_count(description, stops) >= MAX_LISTED)
        return;

    /* A name in a pickle need not be UTF-8, and the obstacle must count all the same. */
    json_t *obstacle = json_pack("{ss ss ss*}", "stops", stop_names[stops], "cause", cause, "remedy", remedy);
    if (!obstacle)
        obstacle = json_pack("{ss ss}", "stops", stop_names[stops], "cause", "one of its names is not UTF-8");

    json_t *list = tl_json_at(description, "obstacles");
    bool is_listed = false;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_listed = is_listed || json_equal(json_array_get(list, i), obstacle);
    if (!is_listed)
        json_array_append(list, obstacle);
    json_decref(obstacle);
}

bool tl_obstacles_catch(tl_ctx *ctx, json_t *description)
{
    if (tl_ok(ctx))
        return false;

    /* A message has its remedy after a semicolon. */
    char *cause = tl_recover(ctx), *semicolon = strstr(cause, "; ");
    if (semicolon)
        *semicolon = '\0';
    tl_obstacles_add(description, TL_STOPS_FORECASTS, cause, semicolon ? semicolon + 2 : NULL);
    return true;
}

void tl_obstacles_refuse(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    const json_t *list = tl_json_at(checkpoint->description, "obstacles");
    const char *text = "";
    int named = 0;
    for (size_t i = 0; i < json_array_size(list) && named < MAX_NAMED; i++) {
        const json_t *obstacle = json_array_get(list, i);
        if (!does_stop(obstacle, TL_STOPS_FORECASTS))
            continue;

        const char *cause = tl_json_string(obstacle, "cause", ""),
                   *remedy = tl_json_string(obstacle, "remedy", NULL);
        text = tl_format(ctx, "%s%s%.400s%s%.200s", text, named > 0 ? ". Also, " : "", cause,
                         remedy ? "; " : "", remedy ? remedy : "");
        named++;
    }

    size_t count = json_array_size(list);
    if (named > 0 && count > 1)
        tl_fail(ctx, "%s: %s. tl-inspect lists all %zu obstacles", checkpoint->path, text, count);
    else if (named > 0)
        tl_fail(ctx, "%s: %s. tl-inspect finds no other obstacle", checkpoint->path, text);
}
