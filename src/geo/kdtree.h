/* kdtree.h: a k-d tree over places. Queries may run on several threads at once. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

typedef struct tl_kdtree tl_kdtree;

typedef struct {
    double chord;
    int32_t index;
} tl_neighbour;

/* Copies the places. */
tl_kdtree *tl_kdtree_new(tl_ctx *ctx, const tl_vec *places, size_t count);
/* Up to k places within `reach`, nearest first. Returns how many there are. */
size_t tl_kdtree_nearest(const tl_kdtree *tree, tl_vec place, size_t k, double reach, tl_neighbour *found);

/* Start it zeroed, and free() its items. */
typedef struct {
    tl_neighbour *items;
    size_t count, capacity;
} tl_neighbours;

/* All places within `reach`, in no order. */
void tl_kdtree_within(const tl_kdtree *tree, tl_vec place, double reach, tl_neighbours *found);
