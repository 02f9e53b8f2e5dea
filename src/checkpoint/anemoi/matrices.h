/* matrices.h: the sparse matrices of a truncation and of the noise. They are no part of a state_dict. An
 * inference checkpoint has them in its modules. For a training checkpoint, tlkit makes them again as its
 * release did, from edges of its graph or from files. */
#pragma once
#include "checkpoint/anemoi/import.h"
#include "checkpoint/anemoi/sparse.h"

/* Which entries are scaled to a sum of 1. */
typedef enum { TL_AS_STORED, TL_BY_TARGET, TL_BY_SOURCE } tl_normalisation;

/* Where a matrix may come from. The first of the four that is given counts. */
typedef struct {
    const char *what; /* such as "its noise matrix" */

    const tl_py *tensor;         /* the finished matrix */
    const tl_py *object;         /* the content of its file, as SciPy has it */
    const char *file, *file_key; /* as the config names it, and where */
    const char *from, *to;       /* the nodes of the graph between which it has edges */

    bool file_is_transposed;
    const char *edge_weight,
        *source_weight; /* the attributes whose product is an edge's weight; NULL for 1 */
    tl_normalisation normalisation;
} tl_matrix_origin;

/* Its edges are sorted by target. */
tl_import_matrix tl_import_matrix_from(tl_ctx *ctx, const tl_import *import, tl_matrix_origin origin);
/* Whether the release is anemoi-models 0.11.0 to 0.11.2, given that it is no earlier one. Those normalised
 * matrices in their own way. */
bool tl_import_has_first_projectors(const tl_import *import);
/* The N of the octahedral grid that the nodes of this name state, as in tlkit's exports; else 0. The name may
 * be NULL. */
int tl_import_stated_grid(const tl_import *import, const char *name);
/* The N of the octahedral grid with about so many nodes. */
int tl_import_grid_of(size_t nodes);
