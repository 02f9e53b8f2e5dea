#include "geo/kdtree.h"

enum { LEAF = 12 };

typedef struct {
    double at[3];
    int32_t index;
} entry;

typedef struct {
    double low[3], high[3];
} box;

/* Node n has the children 2n and 2n + 1, which halve its range of entries. */
struct tl_kdtree {
    entry *entries;
    box *boxes;
    size_t count;
};

/* Hoare's selection: afterwards nothing before `middle` is above it, and nothing after it below. */
static void select_median(entry *entries, ptrdiff_t low, ptrdiff_t high, ptrdiff_t middle, int axis)
{
    while (low < high) {
        /* The pivot is the median of three entries. */
        double a = entries[low].at[axis], b = entries[low + (high - low) / 3].at[axis];
        double pivot = fmax(fmin(a, b), fmin(fmax(a, b), entries[middle].at[axis]));

        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (entries[i].at[axis] < pivot)
                i++;
            while (entries[j].at[axis] > pivot)
                j--;
            if (i <= j) {
                entry swapped = entries[i];
                entries[i++] = entries[j];
                entries[j--] = swapped;
            }
        }

        if (j < middle)
            low = i;
        if (middle < i)
            high = j;
    }
}

static void build(tl_kdtree *tree, size_t node, size_t begin, size_t end)
{
    box bounds = {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};
    for (size_t i = begin; i < end; i++) {
        for (int a = 0; a < 3; a++) {
            bounds.low[a] = TL_MIN(bounds.low[a], tree->entries[i].at[a]);
            bounds.high[a] = TL_MAX(bounds.high[a], tree->entries[i].at[a]);
        }
    }
    tree->boxes[node] = bounds;
    if (end - begin <= LEAF)
        return;

    int widest = 0;
    for (int a = 1; a < 3; a++)
        if (bounds.high[a] - bounds.low[a] > bounds.high[widest] - bounds.low[widest])
            widest = a;

    size_t middle = (begin + end) / 2;
    select_median(tree->entries, (ptrdiff_t)begin, (ptrdiff_t)end - 1, (ptrdiff_t)middle, widest);
    build(tree, 2 * node, begin, middle);
    build(tree, 2 * node + 1, middle, end);
}

tl_kdtree *tl_kdtree_new(tl_ctx *ctx, const tl_vec *places, size_t count)
{
    size_t leaves = 1;
    while (leaves * LEAF < count)
        leaves *= 2;

    tl_kdtree *tree = TL_NEW(ctx, tl_kdtree, 1);
    *tree = (tl_kdtree){
        .entries = TL_NEW(ctx, entry, count), .boxes = TL_NEW(ctx, box, 2 * leaves), .count = count};
    for (size_t i = 0; i < count; i++)
        tree->entries[i] = (entry){{places[i].x, places[i].y, places[i].z}, (int32_t)i};
    build(tree, 1, 0, count);
    return tree;
}

/* Distances are squared while a search runs. */
typedef struct {
    const tl_kdtree *tree;
    double at[3];
    double limit; /* only what is nearer can still be found */

    size_t k; /* 0 to collect everything within the limit */
    tl_neighbours found;
} search;

/* This and the next have no branches, which a processor could not predict. */
static double distance_to_box(const search *s, const box *b)
{
    double sum = 0;
    for (int a = 0; a < 3; a++) {
        double above_low = TL_MAX(s->at[a], b->low[a]);
        double gap = TL_MIN(above_low, b->high[a]) - s->at[a];
        sum += gap * gap;
    }
    return sum;
}

static double distance_to_entry(const search *s, const entry *e)
{
    double x = e->at[0] - s->at[0], y = e->at[1] - s->at[1], z = e->at[2] - s->at[2];
    return x * x + y * y + z * z;
}

static void consider(search *s, tl_neighbour next)
{
    tl_neighbours *found = &s->found;
    if (s->k == 0) {
        found->items = tl_grow(found->items, &found->capacity, found->count + 1, sizeof next);
        found->items[found->count++] = next;
        return;
    }

    /* The list stays sorted. Once it is full, its farthest entry drops out. */
    if (found->count < s->k)
        found->count++;
    size_t i = found->count - 1;
    for (; i > 0 && found->items[i - 1].chord > next.chord; i--)
        found->items[i] = found->items[i - 1];
    found->items[i] = next;
    if (found->count == s->k)
        s->limit = found->items[s->k - 1].chord;
}

static void visit(search *s, size_t node, size_t begin, size_t end)
{
    if (end - begin <= LEAF) {
        for (const entry *e = s->tree->entries + begin; e < s->tree->entries + end; e++) {
            double distance = distance_to_entry(s, e);
            if (distance < s->limit)
                consider(s, (tl_neighbour){distance, e->index});
        }
        return;
    }

    /* The nearer child comes first, since it may lower the limit for the other. */
    const box *child = &s->tree->boxes[2 * node];
    double gap[2] = {distance_to_box(s, &child[0]), distance_to_box(s, &child[1])};
    size_t cuts[3] = {begin, (begin + end) / 2, end};
    size_t nearer = gap[1] < gap[0];
    for (size_t turn = 0; turn < 2; turn++) {
        size_t side = nearer ^ turn;
        if (gap[side] < s->limit)
            visit(s, 2 * node + side, cuts[side], cuts[side + 1]);
    }
}

static tl_neighbours run(const tl_kdtree *tree, tl_vec place, size_t k, double reach, tl_neighbours found)
{
    search s = {.tree = tree,
                .at = {place.x, place.y, place.z},
                .limit = nextafter(reach * reach, INFINITY),
                .k = k,
                .found = found};
    s.found.count = 0;
    visit(&s, 1, 0, tree->count);
    for (size_t i = 0; i < s.found.count; i++)
        s.found.items[i].chord = sqrt(s.found.items[i].chord);
    return s.found;
}

size_t tl_kdtree_nearest(const tl_kdtree *tree, tl_vec place, size_t k, double reach, tl_neighbour *found)
{
    return k > 0 ? run(tree, place, k, reach, (tl_neighbours){.items = found}).count : 0;
}

void tl_kdtree_within(const tl_kdtree *tree, tl_vec place, double reach, tl_neighbours *found)
{
    *found = run(tree, place, 0, reach, *found);
}
