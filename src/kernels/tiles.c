#include "kernels/tiles.h"

#include <stdlib.h>

typedef struct {
    tl_links links;
    int32_t *target_start, *by_source, *local; /* of the whole graph */
    int32_t *lists;                            /* where the next tile's sources go */
    int32_t *degree;                           /* [source] in the tile at hand, else zero */
} cutter;

static int rising(const void *a, const void *b)
{
    return TL_COMPARE(*(const int32_t *)a, *(const int32_t *)b);
}

/* Gives the tile the targets before `end`, as long as it has no more than `room` sources, and lists those. */
static void take_targets(cutter *c, tl_tile *tile, int64_t end, int64_t room)
{
    const int32_t *start = c->target_start;
    for (int64_t t = tile->first; t < end; t++) {
        bool too_many_sources = tile->n_sources + start[t + 1] - start[t] > room,
             too_many_edges =
                 c->links.tile_edges > 0 && start[t + 1] - start[tile->first] > c->links.tile_edges;
        if (tile->count > 0 && (too_many_sources || too_many_edges))
            break;
        tile->max_degree = TL_MAX(tile->max_degree, start[t + 1] - start[t]);
        for (int64_t e = start[t]; e < start[t + 1]; e++) {
            int32_t source = c->links.source[e];
            if (c->degree[source] == 0)
                c->lists[tile->n_sources++] = source;
            c->degree[source]++;
        }
        tile->count++;
    }

    tile->first_edge = start[tile->first];
    tile->n_edges = start[tile->first + tile->count] - tile->first_edge;
}

/* Sorts the tile's edges by source, with a counting sort. Meanwhile, `degree` holds each source's place in
 * the tile. */
static void index_sources(cutter *c, tl_tile *tile)
{
    int32_t *sources = c->lists, *start = sources + tile->n_sources;
    qsort(sources, (size_t)tile->n_sources, sizeof *sources, rising);

    /* Entry i + 1 begins as the start of source i, and reaches its end as the edges are dealt out. */
    int32_t next = (int32_t)tile->first_edge;
    start[0] = next;
    for (int32_t i = 0; i < tile->n_sources; i++) {
        start[i + 1] = next;
        next += c->degree[sources[i]];
        tile->max_degree = TL_MAX(tile->max_degree, c->degree[sources[i]]);
        c->degree[sources[i]] = i;
    }
    for (int64_t e = tile->first_edge; e < tile->first_edge + tile->n_edges; e++) {
        int32_t i = c->degree[c->links.source[e]];
        c->by_source[start[i + 1]++] = (int32_t)e;
        if (tile->gathered)
            c->local[e] = i;
    }

    for (int64_t i = 0; i < tile->n_sources; i++)
        c->degree[sources[i]] = 0;
    tile->sources = sources;
    tile->source_start = start;
    c->lists = start + tile->n_sources + 1;
}

tl_tiling tl_tiling_new(tl_ctx *ctx, tl_links links, int64_t rows)
{
    int64_t edges = links.n_edges, targets = links.n_targets, capacity = 2 * targets + 1 + 4 * edges;
    /* Pages that the lists do not reach are never touched. */
    tl_tiling tiling = {links, .indices = TL_NEW(ctx, int32_t, (size_t)capacity)};
    cutter c = {links, tiling.indices, tiling.indices + targets + 1,
                .degree = tl_calloc((size_t)links.n_sources, sizeof(int32_t))};
    c.local = c.by_source + edges;
    c.lists = c.local + (links.gathered ? edges : 0);

    for (int64_t e = 0; e < edges; e++)
        c.target_start[links.target[e] + 1]++;
    for (int64_t t = 0; t < targets; t++)
        c.target_start[t + 1] += c.target_start[t];

    size_t room = 0;
    int64_t first = 0;
    while (first < targets) {
        tiling.tiles = tl_grow(tiling.tiles, &room, (size_t)tiling.count + 1, sizeof(tl_tile));
        tl_tile *tile = &tiling.tiles[tiling.count];
        *tile = (tl_tile){first,
                          .gathered = links.gathered,
                          .source = links.gathered ? c.local : links.source,
                          .target = links.target,
                          .target_start = c.target_start + first,
                          .by_source = c.by_source};
        /* The targets that are left are shared evenly among as few tiles as can take them. */
        int64_t left = targets - first;
        take_targets(&c, tile, first + tl_divide_up(left, tl_divide_up(left, rows)),
                     links.gathered ? 2 * rows : INT64_MAX);
        index_sources(&c, tile);
        first += tile->count;
        tiling.count++;
    }

    free(c.degree);
    tl_own(ctx, tiling.tiles, free);
    tiling.n_indices = c.lists - tiling.indices;
    return tiling;
}

int64_t tl_tiling_bytes(const tl_tiling *tiling)
{
    return 4 * (tiling->n_indices + (tiling->links.gathered ? 1 : 2) * tiling->links.n_edges);
}

void tl_tiling_upload(tl_ctx *ctx, tl_tiling *tiling, tl_placement on)
{
    tl_links links = tiling->links;
    const int32_t *indices = tl_upload(ctx, on, tiling->indices, 4 * tiling->n_indices),
                  *target = tl_upload(ctx, on, links.target, 4 * links.n_edges),
                  *source = links.gathered ? NULL : tl_upload(ctx, on, links.source, 4 * links.n_edges);
    for (tl_tile *tile = tiling->tiles; tl_ok(ctx) && tile < tiling->tiles + tiling->count; tile++) {
        tile->source = links.gathered ? indices + (tile->source - tiling->indices) : source;
        tile->target = target;
        const int32_t **lists[] = {&tile->target_start, &tile->sources, &tile->source_start,
                                   &tile->by_source};
        for (size_t i = 0; i < TL_COUNT(lists); i++)
            *lists[i] = indices + (*lists[i] - tiling->indices);
    }
}
