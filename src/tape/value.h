/* value.h: the types in which a tape is recorded. tape.h has the functions. */
#pragma once
#include "kernels/rows.h"
#include "kernels/tiles.h"
#include "parallel/halo.h"

typedef struct tl_tape tl_tape;
/* A matrix that the tape will compute, [row, column]. NULL is no value. */
typedef struct tl_node *tl_value;

/* Which rows a value has. */
typedef enum { TL_WHOLE, TL_SOURCES, TL_TARGETS, TL_EDGES } tl_side;

/* The new values of a stage's targets and, if it gives any, of its edges. */
typedef struct {
    tl_value targets, edges;
} tl_stage_results;

/* What a stage runs over. */
typedef struct {
    const tl_tiling *tiling; /* NULL makes one tile of all rows */
    const tl_halo *halo;     /* the sources that other shards own; NULL if there are none to fetch */
    int depth;               /* as the parameters have it: 0 for the encoder, and 1 for the first layer */
    tl_value stream; /* the whole value that the result replaces, and takes the memory of; NULL in a head */
} tl_stage_plan;
