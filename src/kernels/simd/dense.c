/* A small linear layer with what comes before and after it, one tile of rows at a time. A tile stays in the
 * cache from its norm to its residual, and the next one is fetched during the products. */
#include "kernels/simd/vector.h"

#include <math.h>
#include <stdlib.h>

enum { STRIP = TL_DENSE_STRIP, TILE = TL_DENSE_TILE, PANEL = 2 * LANES, LINE = 16 };

/* Rows of a tile are a cache line longer than they need be, so that a column is spread over the cache. */
static int64_t stride_for(int64_t width)
{
    return tl_round_up(width + STRIP, PANEL) | LINE;
}

static float *new_tile(int64_t stride)
{
    size_t bytes = (size_t)(TILE * stride) * sizeof(float);
    float *tile = aligned_alloc(LINE * sizeof(float), bytes);
    if (!tile)
        abort(); /* out of memory */
    return memset(tile, 0, bytes);
}

/* Memory to bring into the cache, a few lines between two small products. */
typedef struct {
    const float *at[3], *end[3];
    int64_t lines; /* at a time */
} fetcher;

static void fetch_later(fetcher *f, int slot, const float *rows, int64_t first, int64_t end, int64_t width)
{
    f->at[slot] = rows ? rows + TL_MIN(first, end) * width : NULL;
    f->end[slot] = rows ? rows + TL_MIN(first + TILE, end) * width : NULL;
}

TL_INLINE void fetch_some(fetcher *f)
{
    int64_t left = f->lines;
    for (size_t s = 0; s < TL_COUNT(f->at); s++)
        for (; left > 0 && f->at[s] && f->end[s] - f->at[s] >= LINE; left--, f->at[s] += LINE)
            __builtin_prefetch(f->at[s], 0, 2);
}

/* The factors of a product c = a b. Strips of a and panels of b may reach into padding. */
typedef struct {
    const float *a, *b;
    int64_t rows, depth, columns;
    int64_t a_row, a_depth, b_depth, b_panel; /* strides */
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

TL_INLINE void multiply(factors f, float *c, int64_t stride, bool add, fetcher *ahead)
{
    for (int64_t j = 0; j < f.columns; j += PANEL) {
        for (int64_t i = 0; i < f.rows; i += STRIP) {
            fetch_some(ahead);
            multiply_strip(&f, f.a + i * f.a_row, f.b + j / PANEL * f.b_panel, c + i * stride + j, stride,
                           add);
        }
    }
}

/* c = tile times weights that are stored in panels. */
static __attribute__((noinline)) void times_weights(const float *tile, int64_t rows, int64_t depth,
                                                    const float *panels, int64_t columns, float *c,
                                                    fetcher *ahead)
{
    multiply((factors){tile, panels, rows, depth, columns, stride_for(depth), 1, PANEL, depth * PANEL}, c,
             stride_for(columns), false, ahead);
}

/* c += the transpose of one tile times another. */
static __attribute__((noinline)) void add_outer(const float *g, int64_t out, const float *a, int64_t in,
                                                int64_t rows, float *c, fetcher *ahead)
{
    multiply((factors){g, a, out, rows, in, 1, stride_for(out), stride_for(in), PANEL}, c,
             tl_round_up(in, PANEL), true, ahead);
}

/* In place. The tail of the normal distribution is formula 26.2.17 of Abramowitz and Stegun, within 8e-8.
 * Short loops let the processor overlap more of their long chains than one loop would. */
TL_INLINE void gelu(float *row, int64_t width, float *slope)
{
    enum { RUN = 16 };
    for (int64_t first = 0; first < width; first += (int64_t)RUN * LANES) {
        vec density[RUN], t[RUN];
        int64_t count = TL_MIN(RUN, tl_round_up(width - first, LANES) / LANES);
        for (int64_t i = 0; i < count; i++) {
            vec x = load(row + first + i * LANES);
            density[i] = x * x * -0.5F;
            t[i] = 1 / (1 + 0.2316419F * (vec)((bits)x & 0x7fffffff));
        }
        for (int64_t i = 0; i < count; i++)
            density[i] = exp_negative(density[i]);
        for (int64_t i = 0, c = first; i < count; i++, c += LANES) {
            vec x = load(row + c), u = t[i], square = u * u, peak = density[i] * 0.398942280F;
            vec series = (u * -0.356563782F + 0.319381530F) +
                         square * (square * 1.330274429F + (u * -1.821255978F + 1.781477937F));
            vec tail = peak * u * series, below = choose((bits)(x < 0), tail, 1 - tail);
            store(row + c, x * below);
            if (slope)
                store(slope + c, below + x * peak);
        }
    }
}

/* The mean of a b, or of a if b is NULL. */
TL_INLINE float mean_of(const float *a, const float *b, int64_t width)
{
    vec sums = {0};
    int64_t c = 0;
    for (; c + LANES <= width; c += LANES)
        sums += b ? load(a + c) * load(b + c) : load(a + c);
    float lanes[LANES];
    store(lanes, sums);
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    float sum = lanes[0];
    for (; c < width; c++)
        sum += b ? a[c] * b[c] : a[c];
    return sum / (float)width;
}

/* Writes the row with mean 0 and variance 1, and returns the factor that gave it that variance. */
TL_INLINE float standardise(const float *restrict x, int64_t width, float *restrict row)
{
    float mean = mean_of(x, NULL, width);
    for (int64_t c = 0; c < width; c++)
        row[c] = x[c] - mean;
    float factor = 1 / sqrtf(mean_of(row, row, width) + TL_NORM_EPSILON);
    for (int64_t c = 0; c < width; c++)
        row[c] *= factor;
    return factor;
}

/* The input of the product. `kept`, if given, receives the standardised row or GELU's slope. */
TL_INLINE float activate(const tl_dense_job *job, int64_t r, float *row, float *kept)
{
    const float *x = job->x + r * job->in;
    if (!job->norm_weight) {
        memcpy(row, x, (size_t)job->in * sizeof *x);
        if (job->gelu)
            gelu(row, job->in, kept);
        return 1;
    }
    float *standard = kept ? kept : row, factor = standardise(x, job->in, standard);
#pragma omp simd
    for (int64_t c = 0; c < job->in; c++)
        row[c] = standard[c] * job->norm_weight[c] + job->norm_bias[c];
    return factor;
}

static int64_t first_row(const tl_dense_job *job, int64_t block)
{
    return TL_MIN(tl_round_up(job->rows * block / job->blocks, STRIP), job->rows);
}

static int64_t strips_in(int64_t rows, int64_t columns)
{
    return tl_round_up(rows, STRIP) / STRIP * (tl_round_up(columns, PANEL) / PANEL);
}

void TL_VARIANT(tl_dense_forward)(void *payload, int64_t begin, int64_t end)
{
    const tl_dense_job *job = payload;
    int64_t in = job->in, out = job->out, last = first_row(job, end);
    int64_t in_stride = stride_for(in), out_stride = stride_for(out);
    float *a = new_tile(in_stride), *product = new_tile(out_stride);
    fetcher ahead = {.lines = TILE * (in + (job->residual ? 2 : 1) * out) / LINE / strips_in(TILE, out) + 1};
    for (int64_t first = first_row(job, begin); first < last; first += TILE) {
        int64_t rows = TL_MIN(TILE, last - first);
        for (int64_t r = 0; r < rows; r++)
            activate(job, first + r, a + r * in_stride, NULL);
        fetch_later(&ahead, 0, job->y, first, last, out);
        fetch_later(&ahead, 1, job->residual, first, last, out);
        fetch_later(&ahead, 2, job->x, first + TILE, last, in);
        times_weights(a, rows, in, job->panels, out, product, &ahead);
        for (int64_t r = 0; r < rows; r++) {
            const float *p = product + r * out_stride, *bias = job->bias, *residual = job->residual;
            float *y = job->y + (first + r) * out;
#pragma omp simd
            for (int64_t c = 0; c < out; c++)
                y[c] = bias ? p[c] + bias[c] : p[c];
            for (int64_t c = 0; residual && c < out; c++)
                y[c] += residual[(first + r) * out + c];
        }
    }
    free(a);
    free(product);
}

/* sums: [2, in], the gradients of the norm's weight and bias. */
TL_INLINE void through_norm(const tl_dense_job *job, float *restrict da, const float *restrict standard,
                            float factor, float *restrict dx, float *restrict sums)
{
    const float *restrict weight = job->norm_weight;
    int64_t width = job->in;

    for (int64_t c = 0; c < width; c++) {
        sums[c] += da[c] * standard[c];
        sums[width + c] += da[c];
        da[c] *= weight[c];
    }
    float mean = mean_of(da, NULL, width), along = mean_of(da, standard, width);
    for (int64_t c = 0; c < width; c++)
        dx[c] = factor * (da[c] - mean - along * standard[c]);
}

static void backward_block(const tl_dense_job *job, int64_t block, float *g, float *a, float *kept)
{
    int64_t in = job->in, out = job->out, last = first_row(job, block + 1);
    int64_t in_stride = stride_for(in), out_stride = stride_for(out);
    float *d_bias = job->d_vectors + block * (out + 2 * in), factor[TILE];
    int64_t strips = (job->d_weight ? strips_in(out, in) : 0) + (job->d_x ? strips_in(TILE, in) : 0);
    fetcher ahead = {.lines = TILE * (2 * in + out) / LINE / TL_MAX(strips, 1) + 1};
    for (int64_t first = first_row(job, block); first < last; first += TILE) {
        int64_t rows = TL_MIN(TILE, last - first);
        for (int64_t r = 0; r < rows; r++) {
            factor[r] = activate(job, first + r, a + r * in_stride, kept + r * in_stride);
            const float *gradient = job->gradient + (first + r) * out;
#pragma omp simd
            for (int64_t c = 0; c < out; c++)
                d_bias[c] += g[r * out_stride + c] = gradient[c];
        }
        fetch_later(&ahead, 0, job->d_x, first, last, in);
        fetch_later(&ahead, 1, job->x, first + TILE, last, in);
        fetch_later(&ahead, 2, job->gradient, first + TILE, last, out);
        if (job->d_weight)
            add_outer(g, out, a, in, rows,
                      job->d_weight + block * tl_round_up(out, STRIP) * tl_round_up(in, PANEL), &ahead);
        if (!job->d_x)
            continue;
        times_weights(g, rows, out, job->panels, in, a, &ahead);
        for (int64_t r = 0; r < rows; r++) {
            const float *saved = kept + r * in_stride;
            float *da = a + r * in_stride, *dx = job->d_x + (first + r) * in;
            if (job->norm_weight)
                through_norm(job, da, saved, factor[r], dx, d_bias + out);
            else if (job->gelu)
                for (int64_t c = 0; c < in; c++)
                    dx[c] = da[c] * saved[c];
            else
                memcpy(dx, da, (size_t)in * sizeof *dx);
        }
    }
}

void TL_VARIANT(tl_dense_backward)(void *payload, int64_t begin, int64_t end)
{
    const tl_dense_job *job = payload;
    float *g = new_tile(stride_for(job->out)), *a = new_tile(stride_for(job->in)),
          *kept = new_tile(stride_for(job->in));
    for (int64_t block = begin; block < end; block++)
        backward_block(job, block, g, a, kept);
    free(g);
    free(a);
    free(kept);
}
