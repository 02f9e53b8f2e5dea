/* A linear layer with what comes before and after it, one tile of rows at a time. A tile stays in the cache
 * from its norm to its residual, and what comes next is fetched during the products.
 *
 * This file is compiled for each instruction set in float32, and for AVX-512 bf16 and AMX. There, the factors
 * are rounded to bfloat16 as a tile is loaded, and any matrix may have either type. */
#include "base/threads.h"
#include "kernels/cpu/before_product.h"
#include "kernels/cpu/product.h"
#ifdef TL_BF16_FACTORS
#include "kernels/cpu/bf16/gelu.h"
#else
#include "kernels/cpu/gelu.h"
#endif

/* The most rows that the gradient of a large layer's weights sums at once. */
enum { ROWS_AT_ONCE = 1280 };
_Static_assert(TILE % STRIP == 0 && TILE % SPAN == 0 && STRIP % PER_WORD == 0 && TILE / PER_WORD <= DEPTH,
               "a tile is whole strips and squares, and at most one run");

static void pack(void *payload, int64_t begin, int64_t end)
{
    const tl_pack_job *job = payload;
    for (int64_t first = begin * TL_PACKED_ROWS; first < end * TL_PACKED_ROWS; first += TL_PACKED_ROWS) {
        tl_matrix rows = rows_of(job->weight, first, TL_MIN(TL_PACKED_ROWS, job->weight.rows - first));
        if (job->transposed)
            pack_panels_transposed(job->panels, first, rows);
        else
            pack_panels(job->panels, first, rows, first + rows.rows == job->weight.rows);
    }
}

/* A thread's scratch. A job has only the parts that it needs. */
typedef struct {
    tl_matrix partial;         /* for the product */
    tl_matrix input, gradient; /* left factors: the product's input, and the gradient of its result */
    tl_matrix row;             /* of a norm, in float32 */
    tl_matrix kept;            /* the standardised input of a norm, or the slope of GELU as words */
    tl_matrix d_input;         /* the gradient of a norm's result */
    tl_matrix transposed;      /* the gradient, as the left factor of the weights' gradient */
    tl_matrix activated;       /* in a small layer, the right factor of that */
} tiles;

/* Rows are an odd number of cache lines long, so that a column is spread over the cache. */
static tl_matrix shape_of(int64_t rows, int64_t columns)
{
    int64_t line = TL_CACHE_LINE / sizeof(float);
    return (tl_matrix){
        .rows = rows, .columns = columns, .stride = tl_round_up(columns, line) | line, .type = TS_FLOAT32};
}

static tiles shapes_for(const tl_linear_job *job)
{
    bool backward = tl_has(job->gradient), normed = job->normed;
    tiles t = {0};
    t.partial = shape_of(1, (int64_t)TILE * GROUP);
    t.input = shape_of(TILE, words_of(job->in));
    if (normed)
        t.row = shape_of(1, job->in);
    if (!backward)
        return t;

    t.gradient = shape_of(TILE, words_of(job->out));
    if (normed || job->gelu)
        t.kept = shape_of(TILE, normed ? job->in : words_of(job->in));
    if (normed)
        t.d_input = shape_of(TILE, job->in);
    if (tl_has(job->activated))
        t.transposed = shape_of(TILE, words_of(TL_MIN(ROWS_AT_ONCE, job->x.rows)));
    if (tl_has(job->d_partial)) {
        tl_matrix shape = packed_shape(TILE, job->in);
        t.transposed = shape_of(tl_round_up(job->out, LANES) + STRIP, words_of(TILE));
        t.activated = shape_of(shape.rows, shape.columns);
    }
    return t;
}

#define PARTS_OF(t)                                                                                          \
    {&(t).partial, &(t).input,   &(t).gradient,   &(t).row,                                                  \
     &(t).kept,    &(t).d_input, &(t).transposed, &(t).activated}

static int64_t scratch_size(const tl_linear_job *job)
{
    tiles t = shapes_for(job);
    const tl_matrix *parts[] = PARTS_OF(t);
    int64_t size = 0;
    for (size_t i = 0; i < TL_COUNT(parts); i++)
        size += parts[i]->rows * parts[i]->stride;
    return size;
}

static tiles own_tiles(const tl_linear_job *job)
{
    tiles t = shapes_for(job);
    tl_matrix *parts[] = PARTS_OF(t);
    float *next = row_of(job->scratch, tl_thread_index());
    for (size_t i = 0; i < TL_COUNT(parts); i++) {
        parts[i]->data = next;
        next += parts[i]->rows * parts[i]->stride;
    }
    return t;
}

/* The numbers that the rows of a left factor hold. */
static tl_matrix numbers_in(tl_matrix words, int64_t rows, int64_t columns)
{
    return (tl_matrix){words.data, rows, columns, words.stride * PER_WORD,
                       PER_WORD > 1 ? TS_BFLOAT16 : TS_FLOAT32};
}

typedef struct {
    int64_t first, count;
} share;

/* One of `parts` shares of `count`, in whole multiples of `unit`. */
static share share_of(int64_t count, int64_t part, int64_t parts, int64_t unit)
{
    int64_t first = TL_MIN(tl_round_up(count * part / parts, unit), count);
    return (share){first, TL_MIN(tl_round_up(count * (part + 1) / parts, unit), count) - first};
}

static tl_matrix rows_in(tl_matrix m, share rows)
{
    return rows_of(m, rows.first, rows.count);
}

static tl_matrix tile_after(tl_matrix m, share rows)
{
    int64_t first = rows.first + rows.count;
    return first < m.rows ? rows_of(m, first, TL_MIN(TILE, m.rows - first)) : TL_NO_MATRIX;
}

/* Writes the product's input for row r of x to row i of the tile, and what backward needs to t->kept, if
 * there is that. Returns the factor of any norm. */
static float load_input(const tl_linear_job *job, const tiles *t, int64_t r, int64_t i)
{
    typed_row x = row_at(job->x, r);
    float *to = row_of(t->input, i), *kept = tl_has(t->kept) ? row_of(t->kept, i) : NULL;
    if (job->gelu) {
        gelu(to, kept, x, job->in);
        return 1;
    }
    if (!job->normed) {
        pack_row(to, x, job->in);
        return 1;
    }

    float *row = t->row.data;
    for (int64_t c = 0; x.is_bf16 && c < job->in; c += LANES)
        store(row + c, load_until(x, c, job->in));
    float factor = normalise(job, r, x.is_bf16 ? row : x.data, row, kept ? kept : row);
    pack_row(to, (typed_row){.data = row}, job->in);
    return factor;
}

static void forward(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job *job = payload;
    const tiles t = own_tiles(job);
    for (int64_t block = begin; block < end; block++) {
        share rows = share_of(job->x.rows, block, job->blocks, STRIP);
        for (int64_t i = 0; i < rows.count; i++)
            load_input(job, &t, rows.first + i, i);
        multiply(&(product){.a = t.input,
                            .b = job->panels,
                            .depth = words_of(job->in),
                            .bias = job->bias,
                            .addend = rows_in(job->residual, rows),
                            .out = rows_in(job->y, rows),
                            .partial = t.partial.data,
                            .ahead = {tile_after(job->x, rows)}});
    }
}

/* Writes the rows to the tile, and adds them to the gradient of the bias. */
static void load_gradient(tl_matrix gradient, tl_matrix tile, float *d_bias)
{
    typed_row sums = {.data = d_bias};
    int64_t width = gradient.columns;
    for (int64_t i = 0; i < gradient.rows; i++) {
        typed_row from = row_at(gradient, i);
        float *to = row_of(tile, i);
        for (int64_t c = 0; c < width; c += SPAN, to += LANES) {
            vec v[PER_WORD];
            for (int64_t k = 0, at = c; k < PER_WORD; k++, at += LANES) {
                v[k] = load_until(from, at, width);
                store_until(sums, at, width, load_until(sums, at, width) + v[k]);
            }
            store(to, words_along(v));
        }
    }
}

/* Takes row i of t->d_input back through the norm, and writes the gradient of x, if that is wanted. */
static void finish_norm(const tl_linear_job *job, const tiles *t, int64_t r, int64_t i, float factor,
                        float *d_norm)
{
    float *dx = row_of(t->d_input, i);
    through_norm(job, r, dx, row_of(t->kept, i), factor, d_norm);
    for (int64_t c = 0, width = job->y.columns; c < width; c += LANES) {
        vec extra = tl_has(job->residual) ? load_until(row_at(job->residual, r), c, width) : splat(0);
        store_until(row_at(job->y, r), c, width, load(dx + c) + extra);
    }
}

/* Adds the tile's terms to the gradient of a small layer's weights, or starts that with them. */
static void add_to_weights(const tl_linear_job *job, const tiles *t, share rows, tl_matrix input,
                           tl_matrix d_weight, bool add)
{
    pack_panels(t->activated, 0, input, true);
    pack_rows_transposed(t->transposed.data, t->transposed.stride,
                         numbers_in(t->gradient, rows.count, job->out));
    multiply(&(product){.a = t->transposed,
                        .b = t->activated,
                        .depth = words_of(rows.count),
                        .addend = add ? d_weight : TL_NO_MATRIX,
                        .out = d_weight,
                        .partial = t->partial.data});
}

/* `d_weight` is the block's own gradient of a small layer's weights, and has terms already if `add`. */
static void backward_tile(const tl_linear_job *job, const tiles *t, share rows, float *d_vectors,
                          tl_matrix d_weight, bool add)
{
    float factors[TILE];
    load_gradient(rows_in(job->gradient, rows), t->gradient, d_vectors);
    tl_matrix input = rows_in(job->x, rows);
    if (job->normed || job->gelu) {
        for (int64_t i = 0; i < rows.count; i++)
            factors[i] = load_input(job, t, rows.first + i, i);
        input = numbers_in(t->input, rows.count, job->in);
    }

    if (tl_has(job->activated))
        pack_panels(job->activated, rows.first, input, rows.first + rows.count == job->x.rows);
    if (tl_has(d_weight))
        add_to_weights(job, t, rows, input, d_weight, add);
    if (!tl_has(job->panels))
        return;

    product p = {.a = t->gradient,
                 .b = job->panels,
                 .depth = words_of(job->out),
                 .partial = t->partial.data,
                 .ahead = {tile_after(job->gradient, rows), tile_after(job->x, rows)}};
    if (job->normed) {
        p.out = rows_of(t->d_input, 0, rows.count);
    } else {
        p.factors = job->gelu ? numbers_in(t->kept, rows.count, job->in) : TL_NO_MATRIX;
        p.addend = rows_in(job->residual, rows);
        p.out = rows_in(job->y, rows);
    }
    multiply(&p);
    for (int64_t i = 0; job->normed && i < rows.count; i++)
        finish_norm(job, t, rows.first + i, i, factors[i], d_vectors + job->out);
}

static void backward(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job job = *(tl_linear_job *)payload; /* a copy cannot alias the outputs */
    const tiles t = own_tiles(&job);
    for (int64_t block = begin; block < end; block++) {
        share rows = share_of(job.x.rows, block, job.blocks, STRIP);
        float *d_vectors = row_of(job.d_vectors, block);
        tl_matrix d_weight = rows_of(job.d_partial, block * job.out, job.out);
        memset(d_vectors, 0, (size_t)job.d_vectors.columns * sizeof(float));
        if (tl_has(d_weight) && rows.count == 0)
            memset(d_weight.data, 0, (size_t)(job.out * d_weight.stride) * sizeof(float));

        for (int64_t done = 0; done < rows.count; done += TILE)
            backward_tile(&job, &t, (share){rows.first + done, TL_MIN(TILE, rows.count - done)}, d_vectors,
                          d_weight, done > 0);
    }
}

/* The part of the gradient that a turn of `weights` takes as its left factor. Each item has `turns` of them.
 */
static tl_matrix gradient_of_turn(const tl_linear_job *job, int64_t turn, int64_t turns)
{
    int64_t block = turn / turns / job->parts;
    if (block >= job->blocks)
        return TL_NO_MATRIX;
    share outputs = share_of(job->out, block, job->blocks, STRIP),
          rows = share_of(job->x.rows, turn % turns, turns, SPAN);
    return part_of(job->gradient, rows.first, rows.count, outputs.first, outputs.count);
}

static void weights(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job *job = payload;
    const tiles t = own_tiles(job);
    int64_t turns = tl_divide_up(job->x.rows, ROWS_AT_ONCE);
    for (int64_t turn = begin * turns; turn < end * turns; turn++) {
        int64_t item = turn / turns;
        share outputs = share_of(job->out, item / job->parts, job->blocks, STRIP),
              inputs = share_of(job->in, item % job->parts, job->parts, PANEL),
              rows = share_of(job->x.rows, turn % turns, turns, SPAN);
        tl_matrix own = part_of(job->d_weight, outputs.first, outputs.count, inputs.first, inputs.count);

        pack_rows_transposed(t.transposed.data, t.transposed.stride, gradient_of_turn(job, turn, turns));
        multiply(&(product){
            .a = t.transposed,
            .b = part_of(job->activated, inputs.first / PANEL, 1, rows.first / PER_WORD * PANEL, 1),
            .depth = words_of(rows.count),
            .addend = own,
            .out = own,
            .partial = t.partial.data,
            .ahead = {gradient_of_turn(job, turn + 1, turns)}});
    }
}

const tl_linear_kernels TL_VARIANT(tl_linear_kernels) = {.name = TL_ISA_NAME,
                                                         .tile = TILE,
                                                         .packed_shape = packed_shape,
                                                         .scratch_size = scratch_size,
                                                         .pack = pack,
                                                         .forward = forward,
                                                         .backward = backward,
                                                         .weights = weights};
