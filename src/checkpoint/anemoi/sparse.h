/* sparse.h: the forms in which Anemoi keeps a sparse matrix. */
#pragma once
#include "formats/torch_file.h"
#include "graph/graph.h"

/* It has an edge for each entry, in the order of its storage, and no edges after an error. */
typedef struct {
    tl_edges edges;
    size_t sources, targets; /* its columns and its rows */
    bool by_columns;         /* it was stored in compressed columns */
} tl_import_matrix;

/* A pickled sparse tensor of PyTorch's. */
tl_import_matrix tl_import_sparse_tensor(tl_ctx *ctx, tl_torch_file *file, const tl_py *tensor);
/* A pickled matrix of SciPy's. */
tl_import_matrix tl_import_sparse_object(tl_ctx *ctx, const tl_py *object);
/* What scipy.sparse.save_npz writes. */
tl_import_matrix tl_import_sparse_file(tl_ctx *ctx, const char *path);
/* Returns the matrix if its size is within the limits, its entries lie within that, and they are finite. */
tl_import_matrix tl_import_sparse_checked(tl_ctx *ctx, tl_import_matrix matrix);
