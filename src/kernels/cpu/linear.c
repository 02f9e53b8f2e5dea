/* A linear layer with what comes before and after it, one tile of rows at a time. A tile stays in the cache
 * from its norm to its residual, and what comes next is fetched during the products. */
#include "base/threads.h"
#include "kernels/cpu/before_product.h"

enum { STRIP = TL_STRIP, TILE = TL_LINEAR_TILE, DEPTH = TL_DEPTH, PANEL = 2 * LANES, LINE = 16 };

/* Rows of a tile are a cache line longer than they need be, so that a column is spread over the cache. */
static int64_t stride_for(int64_t width)
{
    return tl_round_up(width + STRIP, PANEL) | LINE;
}

static float *own_scratch(const tl_linear_job *job)
{
    return job->scratch + tl_thread_index() * job->scratch_size;
}

/* Where a row of a packed matrix starts, and the distance from one panel to the next. */
TL_INLINE float *packed_row(float *panels, int64_t depth, int64_t columns, int64_t row, int64_t *panel_stride)
{
    int64_t first = row / DEPTH * DEPTH;
    *panel_stride = TL_MIN(DEPTH, depth - first) * PANEL;
    return panels + first * tl_round_up(columns, PANEL) + (row - first) * PANEL;
}

void TL_VARIANT(tl_pack)(void *payload, int64_t begin, int64_t end)
{
    const tl_pack_job job = *(tl_pack_job *)payload;
    for (int64_t first = 0, stride; first < job.depth; first += DEPTH) {
        float *run = packed_row(job.panels, job.depth, job.columns, first, &stride);
        for (int64_t panel = begin; panel < end; panel++) {
            const float *from = job.from + first * job.depth_stride + panel * PANEL * job.column_stride;
            int64_t count = TL_MIN(PANEL, job.columns - panel * PANEL);
            for (float *to = run + panel * stride; to < run + (panel + 1) * stride;
                 to += PANEL, from += job.depth_stride) {
                if (count == PANEL && job.column_stride == 1)
                    memcpy(to, from, PANEL * sizeof *to);
                else
                    for (int64_t c = 0; c < PANEL; c++)
                        to[c] = c < count ? from[c * job.column_stride] : 0;
            }
        }
    }
}

/* Tiles to bring into the cache, a few lines between two small products. */
typedef struct {
    tl_matrix left[3];
    int64_t lines;         /* at a time */
    const float *at, *end; /* of the row at hand, or of several that follow each other */
} fetcher;

static void fetch_later(fetcher *f, int slot, tl_matrix m, int64_t first, int64_t end)
{
    m.rows = first < end && tl_has(m) ? TL_MIN(TILE, end - first) : 0;
    m.data = m.rows > 0 ? row_of(m, first) : NULL;
    f->left[slot] = m.rows > 0 && m.stride == m.columns ? tl_float_matrix(m.data, 1, m.rows * m.columns) : m;
    f->at = f->end;
}

TL_INLINE void fetch_lines(const float *from, int64_t count)
{
    for (int64_t c = 0; c < count; c += LINE)
        __builtin_prefetch(from + c, 0, 2);
}

static bool next_row(fetcher *f)
{
    for (tl_matrix *m = f->left; m < f->left + TL_COUNT(f->left); m++) {
        if (m->rows > 0) {
            f->at = m->data;
            f->end = f->at + m->columns;
            m->data = --m->rows > 0 ? row_of(*m, 1) : NULL;
            return true;
        }
    }

    return false;
}

TL_INLINE void fetch_some(fetcher *f)
{
    for (int64_t left = f->lines; left > 0 && (f->at < f->end || next_row(f)); left--, f->at += LINE)
        __builtin_prefetch(f->at, 0, 2);
}

/* The factors of a product c = a b. A strip is STRIP rows of a, and a panel is PANEL columns of b. Both may
 * reach into padding. */
typedef struct {
    const float *a, *b;
    int64_t rows, depth, columns;
    int64_t a_strip, a_row, a_depth, b_depth,
        b_panel; /* strides, in floats, to the next strip, row, step of depth or panel */
} factors;

TL_INLINE void multiply_strip(const factors *f, const float *a, const float *b, float *c, int64_t stride,
                              bool add)
{
    vec sum[STRIP][2] = {0};
    int64_t a_row = f->a_row, a_depth = f->a_depth, b_depth = f->b_depth;
    for (int64_t i = 0; add && i < STRIP; i++)
        for (int64_t j = 0; j < PANEL; j += LINE)
            __builtin_prefetch(c + i * stride + j);
#pragma GCC unroll 4
    for (int64_t k = f->depth; k > 0; k--, a += a_depth, b += b_depth) {
        vec left = load(b), right = load(b + LANES);
#pragma GCC unroll 6
        for (int64_t i = 0; i < STRIP; i++) {
            sum[i][0] += a[i * a_row] * left;
            sum[i][1] += a[i * a_row] * right;
        }
    }
#pragma GCC unroll 6
    for (int64_t i = 0; i < STRIP; i++, c += stride) {
        store(c, add ? load(c) + sum[i][0] : sum[i][0]);
        store(c + LANES, add ? load(c + LANES) + sum[i][1] : sum[i][1]);
    }
}

/* Prefetches between the strips: the rows that `ahead` lists or, if that is NULL because b is too large for
 * the cache, the next panel of b. */
TL_INLINE void multiply(factors f, float *c, int64_t stride, bool add, fetcher *ahead)
{
    int64_t strips = tl_divide_up(f.rows, STRIP), share = tl_round_up(tl_divide_up(f.b_panel, strips), LINE);
    for (int64_t j = 0; j < f.columns; j += PANEL) {
        const float *b = f.b + j / PANEL * f.b_panel;
        for (int64_t i = 0; i < strips; i++) {
            if (ahead)
                fetch_some(ahead);
            else
                fetch_lines(b + f.b_panel + i * share, share);
            multiply_strip(&f, f.a + i * f.a_strip, b, c + i * STRIP * stride + j, stride, add);
        }
    }
}

/* c = tile times the first `columns` of packed weights that have `width`. */
static __attribute__((noinline)) void times_weights(const float *tile, int64_t rows, int64_t depth,
                                                    float *panels, int64_t width, int64_t columns, float *c,
                                                    int64_t stride, fetcher *ahead)
{
    for (int64_t first = 0, row = stride_for(depth), panel; first < depth; first += DEPTH) {
        const float *b = packed_row(panels, depth, width, first, &panel);
        multiply((factors){.a = tile + first,
                           .b = b,
                           .rows = rows,
                           .depth = panel / PANEL,
                           .columns = columns,
                           .a_strip = STRIP * row,
                           .a_row = row,
                           .a_depth = 1,
                           .b_depth = PANEL,
                           .b_panel = panel},
                 c, stride, first > 0, ahead);
    }
}

/* c = or += the transpose of one tile times another. */
static __attribute__((noinline)) void add_outer(const float *g, int64_t out, const float *a, int64_t in,
                                                int64_t rows, float *c, bool add, fetcher *ahead)
{
    multiply((factors){.a = g,
                       .b = a,
                       .rows = out,
                       .depth = rows,
                       .columns = in,
                       .a_strip = STRIP,
                       .a_row = 1,
                       .a_depth = stride_for(out),
                       .b_depth = stride_for(in),
                       .b_panel = PANEL},
             c, tl_round_up(in, PANEL), add, ahead);
}

/* In place. For backward, `slope` receives the derivative. Three short loops let the processor overlap more
 * of their long chains than one loop would. */
TL_INLINE void gelu(float *row, int64_t width, float *slope, bool backward)
{
    enum { RUN = 16 };
    for (int64_t first = 0; first < width; first += (int64_t)RUN * LANES) {
        vec density[RUN], t[RUN];
        int64_t count = TL_MIN(RUN, tl_round_up(width - first, LANES) / LANES);
        for (int64_t i = 0; i < count; i++) {
            vec x = load(row + first + i * LANES);
            density[i] = x * x * -0.5F;
            t[i] = 1 / TL_TAIL_DENOMINATOR((vec)((bits)x & 0x7fffffff));
        }
        for (int64_t i = 0; i < count; i++)
            density[i] = exp_negative(density[i]);
        for (int64_t i = 0, c = first; i < count; i++, c += LANES) {
            vec x = load(row + c), peak = density[i] * TL_NORMAL_PEAK;
            vec tail = TL_NORMAL_TAIL(peak, t[i]), below = choose((bits)(x < 0), tail, 1 - tail);
            store(row + c, x * below);
            if (backward)
                store(slope + c, below + x * peak);
        }
    }
}

/* The input of the product. For backward, `kept` receives the standardised row or GELU's slope. */
TL_INLINE float activate(const tl_linear_job *job, int64_t r, float *row, float *kept, bool backward)
{
    const float *x = row_of(job->x, r);
    if (!job->norm_weight) {
        memcpy(row, x, (size_t)job->in * sizeof *x);
        if (job->gelu)
            gelu(row, job->in, kept, backward);
        return 1;
    }

    return normalise(job, r, x, row, backward ? kept : row);
}

/* Where a block's share of `count` rows starts. Shares are whole strips. */
static int64_t first_of(const tl_linear_job *job, int64_t count, int64_t block)
{
    return TL_MIN(tl_round_up(count * block / job->blocks, STRIP), count);
}

static int64_t strips_in(int64_t rows, int64_t columns)
{
    return tl_divide_up(rows, STRIP) * tl_divide_up(columns, PANEL);
}

/* Rows are prefetched only if the weights stay in the cache without help. */
static fetcher *if_small(const tl_linear_job *job, fetcher *ahead)
{
    return job->in * job->out <= TL_SMALL_LAYER ? ahead : NULL;
}

/* to = a + b + c, where b and c may be NULL, and any may be `to`. */
TL_INLINE void finish_row(float *to, const float *a, const float *b, const float *c, int64_t width)
{
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        vec sum = b ? load(a + i) + load(b + i) : load(a + i);
        store(to + i, c ? sum + load(c + i) : sum);
    }
    for (; i < width; i++)
        to[i] = a[i] + (b ? b[i] : 0) + (c ? c[i] : 0);
}

TL_INLINE const float *residual_at(const tl_linear_job *job, int64_t row)
{
    return tl_has(job->residual) ? row_of(job->residual, row) : NULL;
}

void TL_VARIANT(tl_linear_forward)(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job *job = payload;
    int64_t in = job->in, out = job->out, last = first_of(job, job->x.rows, end);
    int64_t in_stride = stride_for(in), out_stride = stride_for(out);
    float *a = own_scratch(job), *product = a + TILE * in_stride;
    fetcher ahead = {
        .lines = TILE * (in + (tl_has(job->residual) ? 2 : 1) * out) / LINE / strips_in(TILE, out) + 1};
    for (int64_t block = begin; block < end; block++) {
        int64_t first = first_of(job, job->x.rows, block),
                rows = first_of(job, job->x.rows, block + 1) - first;
        for (int64_t r = 0; r < rows; r++)
            activate(job, first + r, a + r * in_stride, NULL, false);
        fetch_later(&ahead, 0, job->y, first, first + rows);
        fetch_later(&ahead, 1, job->residual, first, first + rows);
        fetch_later(&ahead, 2, job->x, first + rows, last);
        if (rows > 0)
            times_weights(a, rows, in, job->panels, out, out, product, out_stride, if_small(job, &ahead));
        for (int64_t r = 0; r < rows; r++)
            finish_row(row_of(job->y, first + r), product + r * out_stride, job->bias,
                       residual_at(job, first + r), out);
    }
}

static void pack_activated(const tl_linear_job *job, int64_t row, const float *a)
{
    int64_t stride;
    float *to = packed_row(job->activated, job->x.rows, job->in, row, &stride);
    for (int64_t c = 0; c < job->in; c += PANEL, to += stride)
        memcpy(to, a + c, PANEL * sizeof *a);
}

/* A tile's rows in a thread's scratch, each with the stride that stride_for gives. */
typedef struct {
    float *a;           /* the input of the product, and later its gradient */
    float *kept;        /* the standardised input of a norm, or the slope of GELU */
    float *gradient;    /* of the result */
    float factor[TILE]; /* that standardised each row */
} backward_tile;

/* Repeats what comes before the product, copies the gradient, and adds that to the bias's. */
TL_INLINE void load_tile(const tl_linear_job *job, backward_tile *t, int64_t first, int64_t rows,
                         float *d_bias)
{
    int64_t out = job->out, in_stride = stride_for(job->in), out_stride = stride_for(out);
    for (int64_t r = 0; r < rows; r++) {
        t->factor[r] = activate(job, first + r, t->a + r * in_stride, t->kept + r * in_stride, true);
        if (job->activated)
            pack_activated(job, first + r, t->a + r * in_stride);

        const float *gradient = row_of(job->gradient, first + r);
        float *copy = t->gradient + r * out_stride;
#pragma omp simd
        for (int64_t c = 0; c < out; c++) {
            float term = gradient[c];
            copy[c] = term;
            d_bias[c] += term;
        }
    }
}

/* Takes the gradient of the product's input back through any norm or GELU, and writes that of x. */
TL_INLINE void store_tile(const tl_linear_job *job, const backward_tile *t, int64_t first, int64_t rows,
                          float *d_norm)
{
    int64_t in = job->in, in_stride = stride_for(in);
    for (int64_t r = 0; r < rows; r++) {
        float *da = t->a + r * in_stride, *kept = t->kept + r * in_stride;
        if (job->norm_weight)
            through_norm(job, first + r, da, kept, t->factor[r], d_norm);
        if (job->gelu) {
#pragma omp simd
            for (int64_t c = 0; c < in; c++)
                da[c] *= kept[c];
        }
        if (tl_has(job->y))
            finish_row(row_of(job->y, first + r), da, NULL, residual_at(job, first + r), job->y.columns);
    }
}

/* How many columns of the gradient of the product's input are needed. A norm needs them all. */
static int64_t columns_wanted(const tl_linear_job *job)
{
    if (!job->panels)
        return 0;
    return job->norm_weight ? job->in : job->y.columns;
}

static void backward_block(const tl_linear_job *job, int64_t block)
{
    int64_t in = job->in, out = job->out, in_stride = stride_for(in), wanted = columns_wanted(job);
    int64_t start = first_of(job, job->x.rows, block), last = first_of(job, job->x.rows, block + 1);
    backward_tile t;
    t.a = own_scratch(job);
    t.kept = t.a + TILE * in_stride;
    t.gradient = t.kept + TILE * in_stride;

    /* The block's own sums: of the vectors always, and of a small layer's weights. */
    int64_t vectors = out + 2 * in * (1 + job->modulation.table.rows),
            partial = tl_round_up(out, STRIP) * tl_round_up(in, PANEL);
    float *d_vectors = job->d_vectors + block * vectors,
          *d_weight = job->d_partial ? job->d_partial + block * partial : NULL;
    memset(d_vectors, 0, (size_t)vectors * sizeof(float));
    if (d_weight && start == last)
        memset(d_weight, 0, (size_t)partial * sizeof(float));

    int64_t strips = (d_weight ? strips_in(out, in) : 0) + strips_in(TILE, wanted);
    fetcher ahead = {.lines = TILE * (in + wanted + out) / LINE / TL_MAX(strips, 1) + 1};
    for (int64_t first = start; first < last; first += TILE) {
        int64_t rows = TL_MIN(TILE, last - first);
        load_tile(job, &t, first, rows, d_vectors);
        fetch_later(&ahead, 0, job->y, first, last);
        fetch_later(&ahead, 1, job->x, first + TILE, last);
        fetch_later(&ahead, 2, job->gradient, first + TILE, last);

        if (d_weight)
            add_outer(t.gradient, out, t.a, in, rows, d_weight, first > start, &ahead);
        if (wanted > 0) {
            times_weights(t.gradient, rows, out, job->panels, in, wanted, t.a, in_stride,
                          if_small(job, &ahead));
            store_tile(job, &t, first, rows, d_vectors + out);
        }
    }
}

void TL_VARIANT(tl_linear_backward)(void *job, int64_t begin, int64_t end)
{
    for (int64_t block = begin; block < end; block++)
        backward_block(job, block);
}

/* Some rows and columns of the gradient, as [strip, row, column in the strip]. */
static void pack_strips(tl_matrix part, float *strips)
{
    for (int64_t r = 0; r < part.rows; r++) {
        const float *from = row_of(part, r);
        fetch_lines(row_of(part, TL_MIN(r + 8, part.rows - 1)), part.columns);
        int64_t c = 0;
        for (; c + STRIP <= part.columns; c += STRIP)
            memcpy(strips + c * part.rows + r * STRIP, from + c, STRIP * sizeof *from);
        for (int64_t i = 0; c < part.columns && i < STRIP; i++)
            strips[c * part.rows + r * STRIP + i] = c + i < part.columns ? from[c + i] : 0;
    }
}

void TL_VARIANT(tl_linear_weights)(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job *job = payload;
    int64_t rows = job->x.rows, stride = stride_for(job->in), panel;
    float *sums = own_scratch(job), *strips = sums + TILE * stride;
    for (int64_t block = begin; block < end; block++) {
        int64_t first = first_of(job, job->out, block), count = first_of(job, job->out, block + 1) - first;
        for (int64_t row = 0; count > 0 && row < rows; row += DEPTH) {
            const float *b = packed_row(job->activated, rows, job->in, row, &panel);
            int64_t depth = panel / PANEL;
            pack_strips((tl_matrix){row_of(job->gradient, row) + first, depth, count, job->gradient.stride,
                                    TS_FLOAT32},
                        strips);
            multiply((factors){.a = strips,
                               .b = b,
                               .rows = count,
                               .depth = depth,
                               .columns = job->in,
                               .a_strip = STRIP * depth,
                               .a_row = 1,
                               .a_depth = STRIP,
                               .b_depth = PANEL,
                               .b_panel = panel},
                     sums, stride, row > 0, NULL);
        }
        for (int64_t r = 0; r < count; r++)
            finish_row(row_of(job->d_weight, first + r), row_of(job->d_weight, first + r), sums + r * stride,
                       NULL, job->in);
    }
}
