#include "checkpoint/anemoi/sparse.h"

#include "base/text.h"
#include "formats/npz.h"

/* A number that is no index becomes -1. */
typedef struct {
    int32_t *items;
    size_t count;
} indices;

/* The arrays of a matrix. In coordinates, `major` has the row and `minor` the column of each entry. In
 * compressed rows, `major` has the first entry of each row instead. Compressed columns are the transpose of
 * that. */
typedef struct {
    const char *format; /* coo, csr or csc */
    double rows, columns;
    indices major, minor;
    float *values;
    size_t count;
} arrays;

tl_import_matrix tl_import_sparse_checked(tl_ctx *ctx, tl_import_matrix matrix)
{
    tl_check(ctx, matrix.sources <= TL_MAX_NODES && matrix.targets <= TL_MAX_NODES,
             "its sparse matrix is over the limit of %d rows or columns", TL_MAX_NODES);
    tl_check(ctx, matrix.edges.count > 0 && matrix.edges.count <= TL_MAX_EDGES,
             "its sparse matrix has %zu entries, outside the limits of 1 and %d", matrix.edges.count,
             TL_MAX_EDGES);
    tl_weights_check(ctx, &matrix.edges, matrix.sources, matrix.targets);
    return tl_ok(ctx) ? matrix : (tl_import_matrix){0};
}

/* The row of each entry, from the first entry of each row. */
static indices expand(tl_ctx *ctx, indices starts, double rows, size_t entries)
{
    bool fits = starts.count > 0 && (double)(starts.count - 1) == rows && starts.items[0] == 0 &&
                (size_t)starts.items[starts.count - 1] == entries;
    for (size_t row = 1; fits && row < starts.count; row++)
        fits = starts.items[row - 1] <= starts.items[row];
    if (!tl_require(ctx, fits, "its sparse matrix has not one start for each row, in rising order"))
        return (indices){0};

    indices found = {TL_NEW(ctx, int32_t, entries), entries};
    for (size_t row = 0; row + 1 < starts.count; row++)
        for (int32_t e = starts.items[row]; e < starts.items[row + 1]; e++)
            found.items[e] = (int32_t)row;
    return found;
}

static size_t size_of(double number)
{
    return number >= 0 && number <= TL_MAX_NODES ? (size_t)number : SIZE_MAX;
}

static tl_import_matrix assemble(tl_ctx *ctx, arrays given)
{
    bool by_columns = tl_equal(given.format, "csc");
    if (!tl_equal(given.format, "coo"))
        given.major = expand(ctx, given.major, by_columns ? given.columns : given.rows, given.count);
    if (!tl_require(ctx, given.major.count == given.count && given.minor.count == given.count,
                    "its sparse matrix has not one row and one column for each value"))
        return (tl_import_matrix){0};

    tl_edges edges = {.count = given.count,
                      .source = given.minor.items,
                      .target = given.major.items,
                      .features = given.values,
                      .width = 1};
    return tl_import_sparse_checked(ctx,
                                    (tl_import_matrix){.edges = by_columns ? tl_edges_reversed(edges) : edges,
                                                       .sources = size_of(given.columns),
                                                       .targets = size_of(given.rows),
                                                       .by_columns = by_columns});
}

static bool check_format(tl_ctx *ctx, const char *format)
{
    return tl_require(
        ctx, tl_among(format, "coo csr csc"),
        "its sparse matrix is not in coordinates, compressed rows or compressed columns; save it "
        "after tocsr()");
}

/* The halves of an array that has the rows of all entries, and then their columns. */
static void split_coordinates(indices both, arrays *into)
{
    size_t half = both.items ? both.count / 2 : 0;
    into->major = (indices){both.items, half};
    into->minor = (indices){half > 0 ? both.items + half : NULL, half};
}

static indices tensor_indices(tl_ctx *ctx, tl_torch_file *file, const tl_py *object)
{
    const tl_stored_tensor *stored = tl_torch_tensor(ctx, file, object, "a part of a sparse matrix");
    int32_t *items = tl_stored_integers(ctx, stored);
    return (indices){items, items ? stored->count : 0};
}

/* Its parts are one tensor of coordinates or two of compressed indices, the values, and the shape. */
tl_import_matrix tl_import_sparse_tensor(tl_ctx *ctx, tl_torch_file *file, const tl_py *tensor)
{
    const tl_py *arguments = tl_py_call(tensor, "_rebuild_sparse_tensor"), *parts = tl_py_item(arguments, 1);
    const char *layout = tl_py_text(tl_py_item(tl_py_call(tl_py_item(arguments, 0), "_get_layout"), 0), "");
    const char *format = tl_after(layout, "torch.sparse_");
    arrays given = {.format = format ? format : ""};
    if (!check_format(ctx, given.format))
        return (tl_import_matrix){0};

    size_t of_values = tl_equal(given.format, "coo") ? 1 : 2;
    given.major = tensor_indices(ctx, file, tl_py_item(parts, 0));
    if (of_values == 1)
        split_coordinates(given.major, &given);
    else
        given.minor = tensor_indices(ctx, file, tl_py_item(parts, 1));

    const tl_stored_tensor *values =
        tl_torch_tensor(ctx, file, tl_py_item(parts, of_values), "a part of a sparse matrix");
    given.values = tl_stored_floats(ctx, values);
    given.count = given.values ? values->count : 0;

    const tl_py *shape = tl_py_item(parts, of_values + 1);
    if (tl_py_call(shape, "Size"))
        shape = tl_py_item(shape->args, 0);
    given.rows = (double)tl_py_int(tl_py_item(shape, 0), 0);
    given.columns = (double)tl_py_int(tl_py_item(shape, 1), 0);
    return assemble(ctx, given);
}

static indices to_indices(tl_ctx *ctx, tl_npz_values array)
{
    indices made = {TL_NEW(ctx, int32_t, array.count), array.count};
    for (size_t i = 0; i < array.count; i++)
        made.items[i] = array.values[i] >= 0 && array.values[i] <= INT32_MAX ? (int32_t)array.values[i] : -1;
    return made;
}

static void take_values(tl_ctx *ctx, tl_npz_values array, arrays *into)
{
    into->values = TL_NEW(ctx, float, array.count);
    into->count = array.count;
    for (size_t i = 0; i < array.count; i++)
        into->values[i] = (float)array.values[i];
}

static tl_npz_values pickled_array(tl_ctx *ctx, const tl_py *object)
{
    tl_npz_values array = {0};
    array.values = tl_py_numbers(ctx, object, &array.count);
    return array;
}

tl_import_matrix tl_import_sparse_object(tl_ctx *ctx, const tl_py *object)
{
    /* The classes have names such as csr_matrix and coo_array. */
    const tl_py *shape = tl_py_get(object, "_shape"), *coordinates = tl_py_get(object, "coords");
    arrays given = {.format = tl_format(ctx, "%.3s", object->kind == TL_PY_CALL ? object->text : ""),
                    .rows = (double)tl_py_int(tl_py_item(shape, 0), 0),
                    .columns = (double)tl_py_int(tl_py_item(shape, 1), 0)};
    if (!check_format(ctx, given.format))
        return (tl_import_matrix){0};

    const tl_py *major = tl_py_get(object, "indptr"), *minor = tl_py_get(object, "indices");
    if (tl_equal(given.format, "coo")) {
        major = coordinates ? tl_py_item(coordinates, 0) : tl_py_get(object, "row");
        minor = coordinates ? tl_py_item(coordinates, 1) : tl_py_get(object, "col");
    }
    given.major = to_indices(ctx, pickled_array(ctx, major));
    given.minor = to_indices(ctx, pickled_array(ctx, minor));
    take_values(ctx, pickled_array(ctx, tl_py_get(object, "data")), &given);
    return assemble(ctx, given);
}

tl_import_matrix tl_import_sparse_file(tl_ctx *ctx, const char *path)
{
    const tl_npz *npz = tl_npz_open(ctx, path);
    arrays given = {.format = tl_npz_text(ctx, npz, "format")};
    tl_npz_values shape = tl_npz_array(ctx, npz, "shape");
    if (!check_format(ctx, given.format) ||
        !tl_require(ctx, shape.count == 2, "its sparse array is no matrix"))
        return (tl_import_matrix){0};
    given.rows = shape.values[0];
    given.columns = shape.values[1];

    bool compressed = !tl_equal(given.format, "coo");
    if (!compressed && tl_npz_has(ctx, npz, "coords")) {
        split_coordinates(to_indices(ctx, tl_npz_array(ctx, npz, "coords")), &given);
    } else {
        given.major = to_indices(ctx, tl_npz_array(ctx, npz, compressed ? "indptr" : "row"));
        given.minor = to_indices(ctx, tl_npz_array(ctx, npz, compressed ? "indices" : "col"));
    }
    take_values(ctx, tl_npz_array(ctx, npz, "data"), &given);
    return assemble(ctx, given);
}
