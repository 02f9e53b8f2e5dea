/* sink.h: what takes the results of a stage, tile by tile. */
#pragma once
#include "kernels/tiles.h"

/* The results of one tile. */
typedef struct {
    const tl_tile *tile;
    int first, count; /* the tape's members that they are of */
    tl_matrix own;    /* [member x row, column] */
    tl_matrix all;    /* the same, with the room that the sink has asked for before and after it */
} tl_tile_results;

typedef struct {
    /* In a backward pass it returns the gradient of `own`, which may be `own` itself or scratch. */
    tl_matrix (*receive)(tl_workspace *w, tl_tile_results results, const void *payload);
    const void *payload;
    int members_before, members_after; /* room for the members that other ranks compute */
} tl_sink;

/* Of a matrix that has the rows of `count` members, one member after another. */
static inline tl_matrix tl_of_member(tl_matrix all, int member, int count)
{
    return tl_rows(all, member * (all.rows / count), all.rows / count);
}
