#include "graph/shard.h"

#include "parallel/comm.h"

#include <stdlib.h>
#include <string.h>

/* The cutting of one shard out of the graph. */
typedef struct {
    const tl_graph *graph;
    tl_partition partition;
    int window;
    int own; /* the shard */
} splitter;

static const int32_t *source_owners(const splitter *s, tl_set stage)
{
    return stage == TL_ENCODER ? s->partition.points : s->partition.mesh;
}

static const int32_t *target_owners(const splitter *s, tl_set stage)
{
    return stage == TL_DECODER ? s->partition.points : s->partition.mesh;
}

static size_t count_owned(const int32_t *owners, size_t count, int shard)
{
    size_t owned = 0;
    for (size_t i = 0; i < count; i++)
        owned += owners[i] == shard;
    return owned;
}

/* What shards exchange */

/* A source node that one shard owns and another reads. */
typedef struct {
    int32_t peer; /* the one of the two that is not our own */
    int32_t node;
} crossing;

typedef struct {
    crossing *items;
    size_t count, capacity;
} crossings;

/* Each list is sorted by peer and node, without repeats. */
typedef struct {
    crossings received, sent;
} traffic;

static crossings empty_list(void)
{
    crossings list = {0};
    list.items = tl_grow(NULL, &list.capacity, 1, sizeof(crossing));
    return list;
}

static void append(crossings *list, int32_t peer, int32_t node)
{
    list->items = tl_grow(list->items, &list->capacity, list->count + 1, sizeof(crossing));
    list->items[list->count++] = (crossing){.peer = peer, .node = node};
}

static void add_read(traffic *t, int own, int32_t node, int32_t owner, int32_t reader)
{
    if (reader == own && owner != own)
        append(&t->received, owner, node);
    else if (owner == own && reader != own)
        append(&t->sent, reader, node);
}

static int by_peer(const void *one, const void *other)
{
    const crossing *a = one, *b = other;
    return a->peer != b->peer ? TL_COMPARE(a->peer, b->peer) : TL_COMPARE(a->node, b->node);
}

/* Sorts the list, removes repeats, and hands it to the scope. */
static void finish_list(tl_ctx *ctx, crossings *list)
{
    tl_own(ctx, list->items, free);
    qsort(list->items, list->count, sizeof(crossing), by_peer);

    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (kept == 0 || by_peer(&list->items[i], &list->items[kept - 1]) != 0)
            list->items[kept++] = list->items[i];
    list->count = kept;
}

/* In a sequence the shards follow each other, so all between the two ends of a node's window read it. */
static void add_window_reads(const splitter *s, traffic *t)
{
    const int32_t *owners = s->partition.mesh;
    int32_t last = (int32_t)s->graph->mesh.count - 1;
    for (int32_t node = 0; node <= last; node++) {
        int32_t first_reader = owners[TL_MAX(node - s->window, 0)];
        int32_t last_reader = owners[TL_MIN(node + s->window, last)];
        for (int32_t reader = first_reader; reader <= last_reader; reader++)
            add_read(t, s->own, node, owners[node], reader);
    }
}

static traffic traffic_of(tl_ctx *ctx, const splitter *s, tl_set stage)
{
    const tl_edges *edges = &s->graph->edges[stage];
    const int32_t *owners = source_owners(s, stage), *readers = target_owners(s, stage);
    traffic t = {.received = empty_list(), .sent = empty_list()};
    for (size_t e = 0; e < edges->count; e++)
        add_read(&t, s->own, edges->source[e], owners[edges->source[e]], readers[edges->target[e]]);
    if (edges->count == 0)
        add_window_reads(s, &t);

    finish_list(ctx, &t.received);
    finish_list(ctx, &t.sent);
    return t;
}

/* The entries of a sorted list that are for one peer. */
typedef struct {
    size_t first, count;
} range;

static range range_of(crossings list, int peer, range previous)
{
    range r = {.first = previous.first + previous.count};
    while (r.first + r.count < list.count && list.items[r.first + r.count].peer == peer)
        r.count++;
    return r;
}

/* The rows of a stage's sources */

static void add_own_rows(const splitter *s, tl_set stage, tl_halo *halo, int32_t *nodes)
{
    const int32_t *owners = source_owners(s, stage);
    halo->first_own = halo->rows;
    for (size_t i = 0; i < tl_sources(s->graph, stage)->count; i++)
        if (owners[i] == s->own)
            nodes[halo->rows++] = (int32_t)i;
    halo->n_own = halo->rows - halo->first_own;
}

/* Sets the halo's rows and peers, and returns [row]: its node in the whole graph. Mesh rows are in the order
 * of the shards, which keeps a sequence whole. Of the points, the shard's own come first. */
static const int32_t *lay_out_rows(tl_ctx *ctx, const splitter *s, tl_set stage, traffic t, int first_rank,
                                   tl_halo *halo)
{
    size_t n_own = count_owned(source_owners(s, stage), tl_sources(s->graph, stage)->count, s->own);
    int32_t *nodes = TL_NEW(ctx, int32_t, n_own + t.received.count);
    *halo = (tl_halo){.peers = TL_NEW(ctx, tl_peer, (size_t)s->partition.count)};

    int own_rows_before = stage == TL_ENCODER ? 0 : s->own;
    range received = {0}, sent = {0};
    for (int shard = 0; shard < s->partition.count; shard++) {
        if (shard == own_rows_before)
            add_own_rows(s, stage, halo, nodes);

        received = range_of(t.received, shard, received);
        sent = range_of(t.sent, shard, sent);
        if (received.count + sent.count == 0)
            continue;
        halo->peers[halo->n_peers++] = (tl_peer){.rank = first_rank + shard,
                                                 .first = halo->rows,
                                                 .count = (int64_t)received.count,
                                                 .first_sent = (int64_t)sent.first,
                                                 .n_sent = (int64_t)sent.count};
        for (size_t i = received.first; i < received.first + received.count; i++)
            nodes[halo->rows++] = t.received.items[i].node;
    }
    return nodes;
}

/* row_of: [source node of the whole graph] */
static void list_sent_rows(tl_ctx *ctx, crossings sent, const int32_t *row_of, tl_halo *halo)
{
    int32_t *rows = TL_NEW(ctx, int32_t, sent.count);
    for (size_t i = 0; i < sent.count; i++)
        rows[i] = row_of[sent.items[i].node];
    halo->sent = rows;
    halo->n_sent = (int64_t)sent.count;
}

/* Takes the edges into the shard's own nodes. row_of: [source node of the whole graph]. */
static void take_edges(tl_ctx *ctx, const splitter *s, tl_set stage, const int32_t *row_of, tl_shard *shard)
{
    const tl_edges *all = &s->graph->edges[stage];
    const int32_t *owners = target_owners(s, stage);
    size_t count = 0;
    for (size_t e = 0; e < all->count; e++)
        count += owners[all->target[e]] == s->own;

    tl_edges edges = tl_edges_new(ctx, count);
    int32_t *index = TL_NEW(ctx, int32_t, count);
    int32_t own_target = 0;
    size_t e = 0;
    for (size_t target = 0; target < tl_targets(s->graph, stage)->count; target++) {
        bool is_own = owners[target] == s->own;
        for (; e < all->count && (size_t)all->target[e] == target; e++) {
            if (is_own) {
                index[edges.count] = (int32_t)e;
                tl_edges_add(&edges, row_of[all->source[e]], own_target);
            }
        }
        own_target += is_own;
    }

    shard->index[stage] = index;
    shard->sizes[stage] = (int64_t)count;
    edges.features = tl_shard_select(ctx, shard, stage, all->features, all->width);
    edges.width = all->width;
    shard->edges[stage] = edges;
}

static void take_stage(tl_ctx *ctx, const splitter *s, tl_set stage, tl_shard *shard)
{
    tl_halo *halo = &shard->halos[stage];
    traffic t = traffic_of(ctx, s, stage);
    const int32_t *nodes = lay_out_rows(ctx, s, stage, t, shard->first_rank, halo);

    int32_t *row_of = tl_calloc(tl_sources(s->graph, stage)->count, sizeof(int32_t));
    for (int32_t row = 0; row < halo->rows; row++)
        row_of[nodes[row]] = row;
    list_sent_rows(ctx, t.sent, row_of, halo);
    take_edges(ctx, s, stage, row_of, shard);
    free(row_of);

    if (stage == TL_ENCODER) {
        shard->index[TL_POINTS] = nodes;
        shard->sizes[TL_POINTS] = halo->rows;
    } else {
        shard->index[TL_MESH] = nodes + halo->first_own;
        shard->sizes[TL_MESH] = halo->n_own;
    }
}

/* The shard that exchanges the most. */
static int busiest_shard(tl_ctx *ctx, splitter s)
{
    /* A state is about a tenth as wide as a row of keys, and the processor has about ten layers. */
    static const size_t cost_of_a_row[TL_STAGES] = {
        [TL_ENCODER] = 1, [TL_PROCESSOR] = 100, [TL_DECODER] = 10};
    size_t highest = 0;
    int busiest = 0;
    for (int shard = 0; shard < s.partition.count; shard++) {
        s.own = shard;
        tl_scope scope = tl_scope_open(ctx);
        size_t cost = 0;
        for (tl_set stage = 0; stage < TL_STAGES; stage++) {
            traffic t = traffic_of(ctx, &s, stage);
            cost += cost_of_a_row[stage] * (t.received.count + t.sent.count);
        }
        tl_scope_close(ctx, scope);

        if (cost > highest) {
            highest = cost;
            busiest = shard;
        }
    }
    return busiest;
}

static tl_shard whole_graph(const tl_graph *graph, tl_partition partition, int first_rank)
{
    tl_shard shard = {.partition = partition, .first_rank = first_rank};
    for (tl_set set = 0; set < TL_SETS; set++)
        shard.sizes[set] = (int64_t)tl_set_size(graph, set);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        int64_t n_sources = (int64_t)tl_sources(graph, stage)->count;
        shard.edges[stage] = graph->edges[stage];
        shard.halos[stage] = (tl_halo){.rows = n_sources, .n_own = n_sources};
    }
    return shard;
}

tl_shard tl_shard_new(tl_ctx *ctx, const tl_graph *graph, tl_partition partition, int rank, int window)
{
    int first_rank = rank < 0 ? 0 : rank - rank % partition.count;
    tl_shard shard = whole_graph(graph, partition, first_rank);
    if (partition.count == 1)
        return shard;

    splitter s = {.graph = graph, .partition = partition, .window = window};
    s.own = rank < 0 ? busiest_shard(ctx, s) : rank - first_rank;
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        take_stage(ctx, &s, stage, &shard);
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

/* Copies the rows of one shard's own points to their places in all: [point, width]. */
static void scatter_rows(const int32_t *owners, size_t n_points, int shard, const float *rows, size_t width,
                         float *all)
{
    for (size_t i = 0; i < n_points; i++) {
        if (owners[i] != shard)
            continue;
        memcpy(all + i * width, rows, width * sizeof *rows);
        rows += width;
    }
}

const float *tl_shard_gather(tl_ctx *ctx, const tl_shard *shard, int first_rank, size_t n_points,
                             const float *own, size_t width)
{
    int64_t row_bytes = (int64_t)(width * sizeof *own);
    if (!tl_comm_is_root()) {
        tl_comm_send(ctx, own, tl_shard_own_points(shard) * row_bytes, 0);
        return own;
    }
    bool has_all = shard->partition.count == 1 && first_rank == 0;
    if (has_all || !tl_ok(ctx))
        return own;

    const int32_t *owners = shard->partition.points;
    float *all = TL_NEW(ctx, float, n_points * width);
    for (int from = 0; from < shard->partition.count; from++) {
        tl_scope scope = tl_scope_open(ctx);
        const float *rows = own;
        if (first_rank + from > 0) {
            size_t count = count_owned(owners, n_points, from);
            float *received = TL_NEW(ctx, float, count * width);
            tl_comm_receive(ctx, received, (int64_t)count * row_bytes, first_rank + from);
            rows = received;
        }
        scatter_rows(owners, n_points, from, rows, width, all);
        tl_scope_close(ctx, scope);
    }
    return all;
}

tl_ranks tl_shard_ranks(const tl_shard *shard)
{
    int own = TL_MAX(tl_comm_own().rank - shard->first_rank, 0);
    return (tl_ranks){.first = shard->first_rank, .stride = 1, .count = shard->partition.count, .own = own};
}
