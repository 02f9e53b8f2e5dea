#include "graph/shard.h"

#include "parallel/comm.h"

#include <stdlib.h>
#include <string.h>

/* A source that one shard owns and another reads. */
typedef struct {
    int32_t shard, node; /* the shard that is not ours */
} crossing;

typedef struct {
    crossing *items;
    size_t count, room;
} crossings;

typedef struct {
    const tl_graph *graph;
    tl_partition partition;
    int window, own;
} splitter;

static const int32_t *source_owners(const splitter *s, tl_set stage)
{
    return stage == TL_ENCODER ? s->partition.points : s->partition.mesh;
}

static const int32_t *target_owners(const splitter *s, tl_set stage)
{
    return stage == TL_DECODER ? s->partition.points : s->partition.mesh;
}

static int by_shard(const void *one, const void *other)
{
    const crossing *a = one, *b = other;
    return a->shard != b->shard ? TL_COMPARE(a->shard, b->shard) : TL_COMPARE(a->node, b->node);
}

static void note_read(crossings *list, int own, bool sent, int32_t node, int32_t owner, int32_t reader)
{
    if (owner == reader || (sent ? owner : reader) != own)
        return;
    list->items = tl_grow(list->items, &list->room, list->count + 1, sizeof(crossing));
    list->items[list->count++] = (crossing){sent ? reader : owner, node};
}

/* What we read of others, or they of us: sorted, and each once. */
static crossings find_crossings(tl_ctx *ctx, const splitter *s, tl_set stage, bool sent)
{
    const tl_edges *edges = &s->graph->edges[stage];
    const int32_t *owners = source_owners(s, stage), *readers = target_owners(s, stage);
    crossings list = {0};
    for (size_t e = 0; e < edges->count; e++)
        note_read(&list, s->own, sent, edges->source[e], owners[edges->source[e]], readers[edges->target[e]]);
    /* In a sequence, the shards follow each other. */
    for (int32_t node = 0, last = (int32_t)s->graph->mesh.count - 1; edges->count == 0 && node <= last;
         node++)
        for (int32_t reader = owners[TL_MAX(node - s->window, 0)];
             reader <= owners[TL_MIN(node + s->window, last)]; reader++)
            note_read(&list, s->own, sent, node, owners[node], reader);
    size_t kept = 0;
    tl_own(ctx, list.items, free);
    if (list.items)
        qsort(list.items, list.count, sizeof(crossing), by_shard);
    for (size_t i = 0; i < list.count; i++)
        if (kept == 0 || by_shard(&list.items[i], &list.items[kept - 1]) != 0)
            list.items[kept++] = list.items[i];
    list.count = kept;
    return list;
}

static size_t count_owned(const int32_t *owners, size_t count, int own)
{
    size_t owned = 0;
    for (size_t i = 0; i < count; i++)
        owned += owners[i] == own;
    return owned;
}

/* Mesh rows are in the order of the shards, which keeps a sequence whole. Returns the node of each row. */
static int32_t *lay_out_rows(tl_ctx *ctx, const splitter *s, tl_set stage, int first_rank, tl_halo *halo)
{
    crossings read = find_crossings(ctx, s, stage, false), sent = find_crossings(ctx, s, stage, true);
    size_t count = tl_sources(s->graph, stage)->count, r = 0, t = 0;
    const int32_t *owners = source_owners(s, stage);
    int32_t *nodes = TL_NEW(ctx, int32_t, count_owned(owners, count, s->own) + read.count),
            *list = TL_NEW(ctx, int32_t, sent.count);
    *halo = (tl_halo){.peers = TL_NEW(ctx, tl_peer, (size_t)s->partition.count),
                      .sent = list,
                      .n_sent = (int64_t)sent.count};
    for (int shard = 0; shard < s->partition.count; shard++) {
        if (shard == (stage == TL_ENCODER ? 0 : s->own)) {
            halo->first_own = halo->rows;
            for (size_t i = 0; i < count; i++)
                if (owners[i] == s->own)
                    nodes[halo->rows++] = (int32_t)i;
            halo->n_own = halo->rows - halo->first_own;
        }
        tl_peer peer = {first_rank + shard, halo->rows, 0, (int64_t)t, 0};
        for (; r < read.count && read.items[r].shard == shard; r++, peer.count++)
            nodes[halo->rows++] = read.items[r].node;
        for (; t < sent.count && sent.items[t].shard == shard; t++, peer.n_sent++)
            list[t] = sent.items[t].node;
        if (peer.count + peer.n_sent > 0)
            halo->peers[halo->n_peers++] = peer;
    }
    return nodes;
}

static void take_stage(tl_ctx *ctx, const splitter *s, tl_set stage, tl_shard *shard)
{
    tl_halo *halo = &shard->halos[stage];
    const int32_t *nodes = lay_out_rows(ctx, s, stage, shard->first_rank, halo),
                  *owners = target_owners(s, stage);
    const tl_edges *all = &s->graph->edges[stage];
    size_t count = 0, n_targets = tl_targets(s->graph, stage)->count;
    for (size_t e = 0; e < all->count; e++)
        count += owners[all->target[e]] == s->own;
    tl_edges *edges = &shard->edges[stage];
    *edges = (tl_edges){0, TL_NEW(ctx, int32_t, count), TL_NEW(ctx, int32_t, count), NULL};
    int32_t *index = TL_NEW(ctx, int32_t, count),
            *row = tl_calloc(tl_sources(s->graph, stage)->count, sizeof(int32_t));
    for (int32_t r = 0; r < halo->rows; r++)
        row[nodes[r]] = r;
    for (int32_t *sent = (int32_t *)halo->sent; sent < halo->sent + halo->n_sent; sent++)
        *sent = row[*sent];
    for (size_t target = 0, own = 0, e = 0; target < n_targets; own += owners[target++] == s->own) {
        for (; e < all->count && (size_t)all->target[e] == target; e++) {
            if (owners[target] != s->own)
                continue;
            index[edges->count] = (int32_t)e;
            edges->source[edges->count] = row[all->source[e]];
            edges->target[edges->count++] = (int32_t)own;
        }
    }
    free(row);
    shard->index[stage] = index;
    shard->sizes[stage] = (int64_t)count;
    edges->features = tl_shard_select(ctx, shard, stage, all->features, TL_EDGE_FEATURES);
    tl_set set = stage == TL_ENCODER ? TL_POINTS : TL_MESH;
    shard->index[set] = nodes + halo->first_own;
    shard->sizes[set] = stage == TL_ENCODER ? halo->rows : halo->n_own;
}

/* A state is about a tenth as wide as a row of keys, and there are about ten layers. */
static int most_burdened(tl_ctx *ctx, splitter s)
{
    static const size_t weights[TL_STAGES] = {1, 100, 10};
    size_t most = 0;
    int found = 0;
    for (s.own = 0; s.own < s.partition.count; s.own++) {
        tl_scope scope = tl_scope_open(ctx);
        size_t rows = 0;
        for (tl_set stage = 0; stage < TL_STAGES; stage++)
            rows += weights[stage] * (find_crossings(ctx, &s, stage, false).count +
                                      find_crossings(ctx, &s, stage, true).count);
        found = rows > most ? s.own : found;
        most = TL_MAX(rows, most);
        tl_scope_close(ctx, scope);
    }
    return found;
}

tl_shard tl_shard_new(tl_ctx *ctx, const tl_graph *graph, tl_partition partition, int rank, int window)
{
    splitter s = {graph, partition, window, rank % partition.count};
    tl_shard shard = {partition, .first_rank = rank < 0 ? 0 : rank - s.own};
    if (rank < 0 && partition.count > 1)
        s.own = most_burdened(ctx, s);
    for (tl_set set = 0; set < TL_SETS; set++)
        shard.sizes[set] = (int64_t)tl_set_size(graph, set);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        int64_t sources = (int64_t)tl_sources(graph, stage)->count;
        shard.edges[stage] = graph->edges[stage];
        shard.halos[stage] = (tl_halo){.rows = sources, .n_own = sources};
        if (partition.count > 1)
            take_stage(ctx, &s, stage, &shard);
    }
    return shard;
}

float *tl_shard_select(tl_ctx *ctx, const tl_shard *shard, tl_set set, float *rows, size_t width)
{
    if (!shard->index[set])
        return rows;
    float *selected = TL_NEW(ctx, float, (size_t)shard->sizes[set] * width);
    for (size_t i = 0; i < (size_t)shard->sizes[set]; i++)
        memcpy(selected + i * width, rows + (size_t)shard->index[set][i] * width, width * sizeof *rows);
    return selected;
}

const float *tl_shard_gather(tl_ctx *ctx, const tl_shard *shard, int first_rank, size_t n_points,
                             const float *own, size_t width)
{
    int64_t row_bytes = (int64_t)(width * sizeof *own);
    if (!tl_comm_is_root())
        tl_comm_send(ctx, own, tl_own_points(shard) * row_bytes, 0);
    if (!tl_comm_is_root() || (shard->partition.count == 1 && first_rank == 0) || !tl_ok(ctx))
        return own;
    float *all = TL_NEW(ctx, float, n_points * width);
    for (int from = 0; from < shard->partition.count; from++) {
        tl_scope scope = tl_scope_open(ctx);
        size_t count = count_owned(shard->partition.points, n_points, from);
        float *received = first_rank + from > 0 ? TL_NEW(ctx, float, count * width) : NULL;
        if (received)
            tl_comm_receive(ctx, received, (int64_t)count * row_bytes, first_rank + from);
        for (size_t i = 0, row = 0; i < n_points; i++)
            if (shard->partition.points[i] == from)
                memcpy(all + i * width, (received ? received : own) + width * row++, (size_t)row_bytes);
        tl_scope_close(ctx, scope);
    }
    return all;
}

tl_ranks tl_shard_ranks(const tl_shard *shard)
{
    int own = TL_MAX(tl_comm_own().rank - shard->first_rank, 0);
    return (tl_ranks){.first = shard->first_rank, .stride = 1, .count = shard->partition.count, .own = own};
}
