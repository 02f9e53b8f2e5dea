#include "graph/keep.h"

#include "geo/kdtree.h"
#include "graph/build.h"
#include "graph/limited.h"

#include <stdlib.h>
#include <string.h>

/* A mesh node reads at most so many points, unless it read more in the base. */
enum { MOST_READ = 1024 };
/* So many times a point's edges from old nodes are repeated, beside one edge from a new node. */
enum { REPEATS = 2 };
/* A refinement is slight up to so many points in a cell of the base's. */
static const double slight_density = 8;
/* So many times a target's kept edges are then repeated, beside its plain ones. */
static const int slight_repeats[TL_STAGES] = {[TL_ENCODER] = 2, [TL_PROCESSOR] = 4, [TL_DECODER] = 1};

/* The edges into one target. */
typedef struct {
    size_t first, count;
} span;

static span edges_into(const tl_edges *edges, int32_t target)
{
    size_t first = tl_edges_first(edges, target);
    return (span){.first = first, .count = tl_edges_first(edges, target + 1) - first};
}

static tl_neighbour nearest_to(const tl_kdtree *tree, tl_vec place)
{
    tl_neighbour nearest;
    tl_kdtree_nearest(tree, place, 1, INFINITY, &nearest);
    return nearest;
}

/* Where the shortest rotation that takes `from` to `to` takes the place. */
static tl_vec moved(tl_vec place, tl_vec from, tl_vec to)
{
    tl_vec sum = tl_along(from, 1, to);
    tl_vec mirrored = tl_along(place, -tl_dot(place, sum) / fmax(1 + tl_dot(from, to), 1e-9), sum);
    return tl_along(mirrored, 2 * tl_dot(place, from), to);
}

/* The points, or the mesh nodes, of a graph and of its base. */
typedef struct {
    const tl_nodes *nodes, *old;
    const tl_kdtree *tree, *old_tree;
    const int32_t *in_base; /* [node]: the old node at its place, or -1 */
    int32_t *in_graph;      /* [old node]: the node at its place, or -1 */
    int32_t *cell;          /* [node]: the nearest old node */
    int32_t *population;    /* [old node]: the number of nodes in its cell */
} pairing;

static pairing pair(tl_ctx *ctx, const tl_nodes *nodes, const tl_nodes *old)
{
    pairing p = {.nodes = nodes,
                 .old = old,
                 .tree = tl_kdtree_new(ctx, nodes->places, nodes->count),
                 .old_tree = tl_kdtree_new(ctx, old->places, old->count),
                 .in_base = tl_match_nodes(ctx, nodes, old),
                 .in_graph = TL_NEW(ctx, int32_t, old->count),
                 .cell = TL_NEW(ctx, int32_t, nodes->count),
                 .population = TL_NEW(ctx, int32_t, old->count)};
    memset(p.in_graph, -1, old->count * sizeof *p.in_graph);

    for (size_t i = 0; i < nodes->count; i++) {
        bool is_old = p.in_base[i] >= 0;
        p.cell[i] = is_old ? p.in_base[i] : nearest_to(p.old_tree, nodes->places[i]).index;
        p.population[p.cell[i]]++;
        if (is_old)
            p.in_graph[p.cell[i]] = (int32_t)i;
    }
    return p;
}

typedef struct {
    const tl_graph *graph, *base;
    tl_keep_settings settings;
    pairing points, mesh;
    bool adds_plain_edges;
} refinement;

/* The sources of one target. */
typedef struct {
    int32_t items[TL_MAX_DEGREE];
    size_t count;
} source_list;

/* Repeats the sources, and adds others. It does nothing if they would be too many. */
static void outweigh(source_list *sources, int times, const int32_t *others, size_t count)
{
    size_t once = sources->count;
    if ((size_t)times * once + count > TL_MAX_DEGREE)
        return;
    for (size_t i = once; i < (size_t)times * once; i++)
        sources->items[sources->count++] = sources->items[i - once];
    for (size_t i = 0; i < count; i++)
        sources->items[sources->count++] = others[i];
}

static void add_plain_sources(const refinement *r, tl_set stage, int32_t target, source_list *sources)
{
    const tl_edges *plain = &r->graph->edges[stage];
    span read = edges_into(plain, target);
    outweigh(sources, slight_repeats[stage], plain->source + read.first, read.count);
}

/* The encoder */

/* Finds the point nearest to each place that the node is to read. Returns false if they are too far off. */
static bool find_centres(const refinement *r, int32_t node, tl_vec *places, source_list *centres)
{
    const tl_edges *edges = &r->base->edges[TL_ENCODER];
    int32_t old_node = r->mesh.cell[node];
    tl_vec from = r->base->mesh.places[old_node], to = r->graph->mesh.places[node];
    bool is_old = r->mesh.in_base[node] >= 0, read_region = false, reads_region = false;
    span read = edges_into(edges, old_node);

    double reach = 0, misses = 0;
    for (size_t i = 0; i < read.count; i++) {
        int32_t old_point = edges->source[read.first + i];
        tl_vec place = r->base->points.places[old_point];
        places[i] = is_old ? place : moved(place, from, to);

        tl_neighbour centre = {.index = is_old ? r->points.in_graph[old_point] : -1};
        if (centre.index < 0)
            centre = nearest_to(r->points.tree, places[i]);
        centres->items[i] = centre.index;
        reach = fmax(reach, tl_chord(place, from));
        misses += centre.chord;
        read_region |= (size_t)old_point < r->base->n_regional;
        reads_region |= (size_t)centre.index < r->graph->n_regional;
    }
    centres->count = read.count;

    bool has_lost_region = read_region && !reads_region;
    return !has_lost_region && misses <= (double)read.count * reach / 4;
}

/* The number of points in the base's cell that the point lies in. */
static int32_t density_at(const refinement *r, int32_t point)
{
    return r->points.population[r->points.cell[point]];
}

/* How many points stand for each of the base's: those of a cell, shared among the nodes of a mesh cell. */
static size_t footprint_size(const refinement *r, int32_t node, const source_list *centres)
{
    /* A cell at the rim of a region has few points, so the mean is taken over points and not over cells. */
    double points = 0, squares = 0;
    for (size_t i = 0; i < centres->count; i++) {
        double density = density_at(r, centres->items[i]);
        points += density;
        squares += density * density;
    }
    double size = squares / points / r->mesh.population[r->mesh.cell[node]];
    size_t most = r->settings.mappers_sum ? 1 : MOST_READ / centres->count;
    return TL_MAX(TL_MIN((size_t)lround(size), most), 1);
}

/* Adds `size` sources that lie evenly around the place. Where there are too few, some are repeated. */
static void add_footprint(const refinement *r, tl_vec place, int32_t centre, size_t size,
                          source_list *sources)
{
    tl_neighbour near[MOST_READ + 1];
    size_t count = 0;
    if (size > 1 && 2 * (size_t)density_at(r, centre) > size)
        count = tl_kdtree_nearest(r->points.tree, place, size + 1, INFINITY, near);

    /* Of points that are equally far, all or none are taken, since some would pull the mean to one side. */
    double limit = count > 0 ? 0.99 * near[count - 1].chord : 0;
    while (count > 0 && near[count - 1].chord >= limit)
        count--;
    for (size_t i = 0; i < size; i++)
        sources->items[sources->count++] = i < count ? near[i].index : centre;
}

static void choose_for_encoder(const refinement *r, int32_t node, source_list *sources)
{
    tl_vec places[TL_MAX_DEGREE];
    source_list centres;
    bool has_pattern = r->mesh.in_graph[r->mesh.cell[node]] >= 0;
    if (!has_pattern || !find_centres(r, node, places, &centres) || centres.count == 0)
        return;

    size_t size = footprint_size(r, node, &centres);
    for (size_t i = 0; i < centres.count; i++)
        add_footprint(r, places[i], centres.items[i], size, sources);
    if (r->adds_plain_edges && r->mesh.in_base[node] < 0)
        add_plain_sources(r, TL_ENCODER, node, sources);
}

/* The processor and the decoder */

/* Adds those sources of a target of the base that are still in the mesh. Returns whether all are. */
static bool add_old_sources(const refinement *r, tl_set stage, int32_t old_target, source_list *sources)
{
    const tl_edges *edges = &r->base->edges[stage];
    span read = edges_into(edges, old_target);
    for (size_t e = read.first; e < read.first + read.count; e++)
        if (r->mesh.in_graph[edges->source[e]] >= 0)
            sources->items[sources->count++] = r->mesh.in_graph[edges->source[e]];
    return sources->count == read.count;
}

/* The first new node among a target's plain sources, or -1. */
static int32_t new_source_of(const refinement *r, tl_set stage, int32_t target)
{
    const tl_edges *plain = &r->graph->edges[stage];
    span read = edges_into(plain, target);
    for (size_t e = read.first; e < read.first + read.count; e++)
        if (r->mesh.in_base[plain->source[e]] < 0)
            return plain->source[e];
    return -1;
}

static void choose_for_processor(const refinement *r, int32_t node, source_list *sources)
{
    if (r->mesh.in_base[node] < 0)
        return;
    add_old_sources(r, TL_PROCESSOR, r->mesh.in_base[node], sources);
    if (r->adds_plain_edges && sources->count > 0 && new_source_of(r, TL_PROCESSOR, node) >= 0)
        add_plain_sources(r, TL_PROCESSOR, node, sources);
}

/* Adds the nearest of the base's nodes. Returns whether all are still in the mesh. */
static bool add_nearest_old_nodes(const refinement *r, tl_vec place, source_list *sources)
{
    tl_neighbour near[TL_MAX_DEGREE];
    size_t count =
        tl_kdtree_nearest(r->mesh.old_tree, place, (size_t)r->settings.decoder_neighbours, INFINITY, near);
    for (size_t i = 0; i < count; i++)
        if (r->mesh.in_graph[near[i].index] >= 0)
            sources->items[sources->count++] = r->mesh.in_graph[near[i].index];
    return sources->count == count;
}

static void choose_for_decoder(const refinement *r, int32_t point, source_list *sources)
{
    if (!tl_limited_forecasts(r->graph, (size_t)point))
        return;

    /* A base that has kept edges itself does not read its nearest nodes, so its own choice is followed. */
    int32_t old_point = r->points.cell[point];
    size_t degree = edges_into(&r->base->edges[TL_DECODER], old_point).count;
    bool is_old = r->points.in_base[point] >= 0, is_usual = degree <= (size_t)r->settings.decoder_neighbours;
    bool is_whole = degree > 0 && (is_old || !is_usual)
                        ? add_old_sources(r, TL_DECODER, old_point, sources)
                        : add_nearest_old_nodes(r, r->graph->points.places[point], sources);
    if (!is_whole || degree == 0) {
        sources->count = 0;
        return;
    }

    /* The points around a region go on as they were. */
    int32_t new_node = new_source_of(r, TL_DECODER, point);
    bool is_outside = is_old && r->graph->n_regional > 0 && (size_t)point >= r->graph->n_regional;
    if (new_node < 0 || is_outside)
        return;
    if (r->adds_plain_edges)
        add_plain_sources(r, TL_DECODER, point, sources);
    else
        outweigh(sources, r->settings.mappers_sum ? 1 : REPEATS, &new_node, 1);
}

/* All stages */

/* Leaves the list empty for a target that is to have its plain edges. */
typedef void chooser(const refinement *r, int32_t target, source_list *sources);

static int ascending(const void *one, const void *other)
{
    return TL_COMPARE(*(const int32_t *)one, *(const int32_t *)other);
}

static bool is_permutation(const source_list *sources, const int32_t *others, size_t count)
{
    if (sources->count != count)
        return false;
    int32_t sorted[2][TL_MAX_DEGREE];
    qsort(memcpy(sorted[0], sources->items, count * sizeof *others), count, sizeof *others, ascending);
    qsort(memcpy(sorted[1], others, count * sizeof *others), count, sizeof *others, ascending);
    return memcmp(sorted[0], sorted[1], count * sizeof *others) == 0;
}

/* The edges of a stage while they are chosen. Their arrays are from tl_grow. */
typedef struct {
    tl_edges edges;
    size_t source_capacity, target_capacity;
    bool differs; /* from the plain ones */
} draft;

static void append(draft *d, const int32_t *sources, size_t count, int32_t target)
{
    size_t needed = d->edges.count + count;
    d->edges.source = tl_grow(d->edges.source, &d->source_capacity, needed, sizeof(int32_t));
    d->edges.target = tl_grow(d->edges.target, &d->target_capacity, needed, sizeof(int32_t));
    for (size_t i = 0; i < count; i++)
        tl_edges_add(&d->edges, sources[i], target);
}

static draft choose_all(const refinement *r, tl_set stage)
{
    static chooser *const choosers[TL_STAGES] = {[TL_ENCODER] = choose_for_encoder,
                                                 [TL_PROCESSOR] = choose_for_processor,
                                                 [TL_DECODER] = choose_for_decoder};
    const tl_edges *plain = &r->graph->edges[stage];
    draft d = {0};
    source_list sources;
    for (int32_t target = 0; plain->count > 0 && (size_t)target < tl_targets(r->graph, stage)->count;
         target++) {
        sources.count = 0;
        choosers[stage](r, target, &sources);

        span read = edges_into(plain, target);
        if (sources.count == 0 || is_permutation(&sources, plain->source + read.first, read.count)) {
            append(&d, plain->source + read.first, read.count, target);
        } else {
            append(&d, sources.items, sources.count, target);
            d.differs = true;
        }
    }
    return d;
}

static bool is_slight(const refinement *r)
{
    double new_points = 0, densities = 0;
    for (int32_t point = 0; (size_t)point < r->graph->points.count; point++) {
        if (r->points.in_base[point] < 0) {
            new_points++;
            densities += density_at(r, point);
        }
    }
    return densities <= slight_density * new_points;
}

void tl_keep_edges(tl_ctx *ctx, tl_graph *graph, const tl_graph *base, tl_keep_settings settings)
{
    tl_scope scope = tl_scope_open(ctx);
    refinement r = {.graph = graph,
                    .base = base,
                    .settings = settings,
                    .points = pair(ctx, &graph->points, &base->points),
                    .mesh = pair(ctx, &graph->mesh, &base->mesh)};
    r.adds_plain_edges = !settings.mappers_sum && !settings.processor_sums && is_slight(&r);
    draft drafts[TL_STAGES];
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        drafts[stage] = choose_all(&r, stage);
    tl_scope_close(ctx, scope);

    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        tl_edges chosen = drafts[stage].edges;
        tl_check(ctx, chosen.count <= TL_MAX_EDGES,
                 "the %s would have %zu edges, over the limit of %d; set graph.transfer=plain",
                 tl_set_names[stage], chosen.count, TL_MAX_EDGES);
        if (drafts[stage].differs && tl_ok(ctx)) {
            graph->edges[stage] =
                (tl_edges){.count = chosen.count,
                           .source = tl_duplicate(ctx, chosen.source, chosen.count, sizeof(int32_t)),
                           .target = tl_duplicate(ctx, chosen.target, chosen.count, sizeof(int32_t))};
            graph->keeps_edges = true;
        }
        free(chosen.source);
        free(chosen.target);
    }
    if (graph->keeps_edges)
        tl_graph_restyle(ctx, graph, base);
}

/* Learned rows */

typedef struct {
    const tl_graph *graph, *base;
    const tl_match *match;
    const tl_kdtree *old_targets;
    size_t width;
    const float *base_rows;
} row_source;

/* An edge of the encoder takes the row of that edge in the old node's pattern whose point is nearest. */
static bool fill_encoder_row(const row_source *from, size_t edge, float *row)
{
    const tl_edges *edges = &from->graph->edges[TL_ENCODER], *old = &from->base->edges[TL_ENCODER];
    tl_vec node = from->graph->mesh.places[edges->target[edge]];
    int32_t old_node = nearest_to(from->old_targets, node).index;
    tl_vec place =
        moved(from->graph->points.places[edges->source[edge]], node, from->base->mesh.places[old_node]);

    span read = edges_into(old, old_node);
    size_t best = read.first;
    for (size_t e = read.first + 1; e < read.first + read.count; e++)
        if (tl_dot(place, from->base->points.places[old->source[e]]) >
            tl_dot(place, from->base->points.places[old->source[best]]))
            best = e;
    if (read.count > 0)
        memcpy(row, from->base_rows + best * from->width, from->width * sizeof *row);
    return read.count > 0;
}

/* An edge of the decoder takes the mean of its node's edges to the four nearest old points, weighted by
 * inverse square distance. */
static bool fill_decoder_row(const row_source *from, size_t edge, float *row)
{
    const tl_edges *edges = &from->graph->edges[TL_DECODER];
    int32_t old_node = from->match->in_base[TL_MESH][edges->source[edge]];
    tl_neighbour near[4];
    size_t count = tl_kdtree_nearest(from->old_targets, from->graph->points.places[edges->target[edge]],
                                     TL_COUNT(near), INFINITY, near);

    double total = 0;
    for (size_t n = 0; n < count; n++) {
        int32_t old = tl_edges_find(&from->base->edges[TL_DECODER], old_node, near[n].index);
        if (old < 0)
            continue;
        double weight = pow(fmax(near[n].chord, TL_SAME_PLACE), -2);
        total += weight;
        for (size_t c = 0; c < from->width; c++)
            row[c] += (float)(weight / total * (from->base_rows[(size_t)old * from->width + c] - row[c]));
    }
    return total > 0;
}

size_t tl_keep_rows(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base, const tl_match *match,
                    tl_set stage, size_t width, const float *base_rows, const bool *done, float *rows)
{
    if (stage != TL_ENCODER && stage != TL_DECODER)
        return 0;

    tl_scope scope = tl_scope_open(ctx);
    const tl_nodes *old_targets = tl_targets(base, stage);
    row_source from = {.graph = graph,
                       .base = base,
                       .match = match,
                       .old_targets = tl_kdtree_new(ctx, old_targets->places, old_targets->count),
                       .width = width,
                       .base_rows = base_rows};
    size_t filled = 0;
    for (size_t e = 0; e < graph->edges[stage].count; e++)
        if (!done[e])
            filled += (stage == TL_ENCODER ? fill_encoder_row : fill_decoder_row)(&from, e, rows + e * width);
    tl_scope_close(ctx, scope);
    return filled;
}
