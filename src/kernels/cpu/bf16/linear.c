/* A linear layer with what comes before and after it, by the bfloat16 products of AVX-512. The factors are
 * rounded to bfloat16 as a tile is loaded, and all sums are float32. Any matrix may have either type.
 *
 * An instruction multiplies pairs of numbers that follow each other along the depth of a product, so such a
 * pair is the unit of every packed matrix. */
#include "base/threads.h"
#include "kernels/cpu/before_product.h"
#include "kernels/cpu/bf16/gelu.h"

enum { STRIP = TL_BF16_STRIP, PANEL = 2 * LANES, TILE = TL_LINEAR_TILE, LINE = 64 };
/* The pairs of rows that the gradient of the weights takes at once, so that both factors stay in the cache.
 */
enum { PAIRS_AT_ONCE = 128 };

typedef uint32_t pair;

/* The lanes that are left of a row. */
TL_INLINE __mmask16 lanes_of(int64_t left)
{
    return (__mmask16)_bzhi_u32(0xffff, (unsigned)TL_MIN(TL_MAX(left, 0), LANES));
}

/* Zero in the other lanes. */
TL_INLINE vec load_lanes(typed_row row, int64_t column, __mmask16 lanes)
{
    if (row.is_bf16)
        return from_bf16((halves)_mm256_maskz_loadu_epi16(lanes, (uint16_t *)row.data + column));
    return _mm512_maskz_loadu_ps(lanes, (float *)row.data + column);
}

TL_INLINE void store_lanes(typed_row row, int64_t column, __mmask16 lanes, vec v)
{
    if (row.is_bf16)
        _mm256_mask_storeu_epi16((uint16_t *)row.data + column, lanes, (__m256i)to_bf16(v));
    else
        _mm512_mask_storeu_ps((float *)row.data + column, lanes, v);
}

/* PANEL columns of a row, with zeros beyond its width. */
typedef struct {
    vec low, high;
} run;

TL_INLINE run load_run(typed_row row, int64_t column, int64_t width)
{
    if (column + PANEL <= width)
        return (run){load_typed(row, column), load_typed(row, column + LANES)};
    return (run){load_lanes(row, column, lanes_of(width - column)),
                 load_lanes(row, column + LANES, lanes_of(width - column - LANES))};
}

TL_INLINE __m512i rounded(run r)
{
    return (__m512i)_mm512_cvtne2ps_pbh(r.high, r.low);
}

/* Writes a pair for each of PANEL columns, from the runs of two rows. */
TL_INLINE void interleave(pair *to, __m512i even, __m512i odd)
{
    const bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, low = lane | (lane + PANEL)
                                                                                               << 16;
    _mm512_storeu_si512(to, _mm512_permutex2var_epi16(even, (__m512i)low, odd));
    _mm512_storeu_si512(to + LANES,
                        _mm512_permutex2var_epi16(even, (__m512i)(low + (LANES | LANES << 16)), odd));
}

/* The weights become [panel, pair of the depth, column in the panel]. */
void tl_bf16_pack(void *payload, int64_t begin, int64_t end)
{
    const tl_pack_job job = *(tl_pack_job *)payload;
    int64_t pairs = tl_divide_up(job.depth, 2);
    for (int64_t panel = begin; panel < end; panel++) {
        pair *to = (pair *)job.panels + panel * pairs * PANEL;
        int64_t first = panel * PANEL;
        if (job.column_stride == 1) {
            for (int64_t k = 0; k < job.depth; k += 2, to += PANEL) {
                typed_row even = {(float *)job.from + k * job.depth_stride, false},
                          odd = {(float *)even.data + job.depth_stride, false};
                interleave(to, rounded(load_run(even, first, job.columns)),
                           rounded(load_run(odd, first, k + 1 < job.depth ? job.columns : 0)));
            }
            continue;
        }

        for (int64_t k = 0; k < job.depth; k += PANEL) {
            for (int64_t c = 0; c < PANEL; c++) {
                bool exists = first + c < job.columns;
                typed_row row = {(float *)job.from + (exists ? first + c : 0) * job.column_stride, false};
                bits some = (bits)rounded(load_run(row, k, exists ? job.depth : 0));
                for (int64_t i = 0; i < TL_MIN(LANES, pairs - k / 2); i++)
                    to[(k / 2 + i) * PANEL + c] = some[i];
            }
        }
    }
}

/* Memory to bring into the cache, a few lines between two small products. */
typedef struct {
    const char *at, *end;
} stretch;

/* The rows from `first` on that a tile can take. */
static stretch tile_ahead(tl_matrix m, int64_t first)
{
    if (first >= m.rows)
        return (stretch){0};
    int64_t last = TL_MIN(first + TILE, m.rows) - 1;
    return (stretch){typed_row_of(m, first).data,
                     (char *)typed_row_of(m, last).data + m.columns * tl_type_size(m.type)};
}

TL_INLINE void fetch_some(stretch *s, int64_t lines)
{
    for (; lines > 0 && s->at < s->end; lines--, s->at += LINE)
        __builtin_prefetch(s->at, 0, 2);
}

/* out = (a b + bias) * factors + addend. All but `out` may be missing, and `addend` may be `out`. */
typedef struct {
    const pair *a, *b;
    int64_t pairs;   /* of the depth */
    int64_t a_row;   /* the stride from row to row; 0 if a is packed as b is, and transposed */
    int64_t a_panel; /* the stride from panel to panel, if it is packed */
    int64_t b_panel;
    const float *bias;
    tl_matrix factors, addend, out;
    stretch ahead[2];
} product;

TL_INLINE void finish_row(const product *p, int64_t row, int64_t column, run sum, bool whole)
{
    __mmask16 low = whole ? 0xffff : lanes_of(p->out.columns - column),
              high = whole ? 0xffff : lanes_of(p->out.columns - column - LANES);
    if (tl_has(p->factors)) {
        sum.low *= load(row_of(p->factors, row) + column);
        sum.high *= load(row_of(p->factors, row) + column + LANES);
    }
    if (p->addend.data) {
        typed_row addend = typed_row_of(p->addend, row);
        sum.low += load_lanes(addend, column, low);
        sum.high += load_lanes(addend, column + LANES, high);
    }

    typed_row out = typed_row_of(p->out, row);
    if (whole && out.is_bf16) {
        _mm512_storeu_si512((uint16_t *)out.data + column, rounded(sum));
    } else {
        store_lanes(out, column, low, sum.low);
        store_lanes(out, column + LANES, high, sum.high);
    }
}

TL_INLINE void fetch_strip(tl_matrix m, int64_t row, int64_t rows, int64_t column)
{
    int64_t size = tl_type_size(m.type);
    const char *at = (char *)m.data + (row * m.stride + column) * size;
    for (int64_t i = 0; i < rows; i++, at += m.stride * size) {
        __builtin_prefetch(at);
        __builtin_prefetch(at + PANEL * size - 1);
    }
}

/* STRIP rows of a times PANEL columns of b. Both may reach into padding. */
TL_INLINE void multiply_strip(const product *p, int64_t row, int64_t column, run start, bool packed)
{
    const pair *a = packed ? p->a + row / PANEL * p->a_panel + row % PANEL : p->a + row * p->a_row,
               *b = p->b + column / PANEL * p->b_panel;
    int64_t a_row = packed ? 1 : p->a_row, rows = TL_MIN(STRIP, p->out.rows - row);
    fetch_strip(p->out, row, rows, column);
    if (p->addend.data && p->addend.data != p->out.data)
        fetch_strip(p->addend, row, rows, column);

    __m512 sums[STRIP][2];
#pragma GCC unroll 8
    for (int i = 0; i < STRIP; i++) {
        sums[i][0] = start.low;
        sums[i][1] = start.high;
    }
#pragma GCC unroll 2
    for (int64_t k = p->pairs; k > 0; k--, a += packed ? PANEL : 1, b += PANEL) {
        __m512bh low = (__m512bh)_mm512_loadu_si512(b), high = (__m512bh)_mm512_loadu_si512(b + LANES);
#pragma GCC unroll 8
        for (int i = 0; i < STRIP; i++) {
            __m512bh both = (__m512bh)_mm512_set1_epi32((int)a[i * a_row]);
            sums[i][0] = _mm512_dpbf16_ps(sums[i][0], both, low);
            sums[i][1] = _mm512_dpbf16_ps(sums[i][1], both, high);
        }
    }

    if (rows == STRIP && column + PANEL <= p->out.columns) {
#pragma GCC unroll 8
        for (int i = 0; i < STRIP; i++)
            finish_row(p, row + i, column, (run){sums[i][0], sums[i][1]}, true);
        return;
    }
#pragma GCC unroll 8
    for (int i = 0; i < STRIP; i++)
        if (i < rows)
            finish_row(p, row + i, column, (run){sums[i][0], sums[i][1]}, false);
}

/* A panel of b stays in the cache for all strips, and meanwhile the next one is fetched. */
TL_INLINE void multiply_panels(product p, bool packed)
{
    int64_t strips = tl_divide_up(p.out.rows, STRIP), panels = tl_divide_up(p.out.columns, PANEL);
    int64_t of_b = tl_divide_up(p.pairs * PANEL * (int64_t)sizeof(pair), LINE * strips), of_ahead[2];
    for (int i = 0; i < 2; i++)
        of_ahead[i] = tl_divide_up(p.ahead[i].end - p.ahead[i].at, LINE * strips * panels);

    for (int64_t column = 0; column < p.out.columns; column += PANEL) {
        stretch next = {0};
        if (column + PANEL < p.out.columns) {
            const pair *b = p.b + (column / PANEL + 1) * p.b_panel;
            next = (stretch){(const char *)b, (const char *)(b + p.pairs * PANEL)};
        }
        run start = {0};
        if (p.bias)
            start = load_run((typed_row){(float *)p.bias, false}, column, p.out.columns);

        for (int64_t row = 0; row < p.out.rows; row += STRIP) {
            fetch_some(&next, of_b);
            fetch_some(&p.ahead[0], of_ahead[0]);
            fetch_some(&p.ahead[1], of_ahead[1]);
            multiply_strip(&p, row, column, start, packed);
        }
    }
}

static __attribute__((noinline)) void multiply(const product *p)
{
    if (p->out.rows == 0 || !p->out.data)
        return;
    if (p->a_row == 0)
        multiply_panels(*p, true);
    else
        multiply_panels(*p, false);
}

/* A thread's scratch. kernels/linear.c allows for these sizes. */
typedef struct {
    pair *input, *gradient;          /* tiles of the product's input, and of its result's gradient */
    int64_t input_row, gradient_row; /* their strides */
    tl_matrix kept;                  /* the standardised input of a norm, or the slope of GELU */
    tl_matrix d_input;               /* the gradient of a norm's result */
    float *loaded, *activated;       /* one row each */
} tiles;

/* Rows are an odd number of cache lines long, so that a column is spread over the cache. */
static tiles tiles_of(const tl_linear_job *job)
{
    int64_t width = tl_round_up(job->in, PANEL) | LANES;
    float *scratch = job->scratch + tl_thread_index() * job->scratch_size;
    tiles t = {.input_row = tl_round_up(job->in, PANEL) / 2 | LANES,
               .gradient_row = tl_round_up(job->out, PANEL) / 2 | LANES,
               .loaded = scratch,
               .activated = scratch + width};
    t.input = (pair *)(t.activated + width);
    t.gradient = t.input + TILE * t.input_row;
    t.kept = tl_float_matrix(t.gradient + TILE * t.gradient_row, TILE, width);
    t.d_input = tl_float_matrix(row_of(t.kept, TILE), TILE, width);
    return t;
}

/* Writes the product's input for row r of x to row i of the tile. Returns the factor of any norm. */
TL_INLINE float load_input(const tl_linear_job *job, const tiles *t, int64_t r, int64_t i, bool backward)
{
    int64_t in = job->in;
    typed_row x = typed_row_of(job->x, r);
    pair *to = t->input + i * t->input_row;
    float factor = 1, *kept = row_of(t->kept, i);
    if (job->norm_weight) {
        for (int64_t c = 0; x.is_bf16 && c < in; c += LANES)
            store(t->loaded + c, load_lanes(x, c, lanes_of(in - c)));
        factor =
            normalise(job, r, x.is_bf16 ? t->loaded : x.data, t->activated, backward ? kept : t->activated);
        x = (typed_row){t->activated, false};
    }

    if (!job->gelu) {
        for (int64_t c = 0; c < in; c += PANEL)
            _mm512_storeu_si512(to + c / 2, rounded(load_run(x, c, in)));
        return factor;
    }
    for (int64_t c = 0; c < in; c += PANEL) {
        run given = load_run(x, c, in);
        if (backward) {
            store(kept + c, gelu_slope(given.low));
            store(kept + c + LANES, gelu_slope(given.high));
        }
        _mm512_storeu_si512(to + c / 2, rounded((run){gelu_value(given.low), gelu_value(given.high)}));
    }
    return factor;
}

/* Where a block's share of `count` rows starts. Shares are whole multiples of `unit`. */
static int64_t first_of(const tl_linear_job *job, int64_t count, int64_t block, int64_t unit)
{
    return TL_MIN(tl_round_up(count * block / job->blocks, unit), count);
}

void tl_bf16_forward(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job job = *(tl_linear_job *)payload;
    const tiles t = tiles_of(&job);
    int64_t pairs = tl_divide_up(job.in, 2);
    for (int64_t block = begin; block < end; block++) {
        int64_t first = first_of(&job, job.x.rows, block, STRIP),
                rows = first_of(&job, job.x.rows, block + 1, STRIP) - first;
        for (int64_t i = 0; i < rows; i++)
            load_input(&job, &t, first + i, i, false);
        multiply(&(product){.a = t.input,
                            .b = (pair *)job.panels,
                            .pairs = pairs,
                            .a_row = t.input_row,
                            .b_panel = pairs * PANEL,
                            .bias = job.bias,
                            .addend = tl_rows(job.residual, first, rows),
                            .out = tl_rows(job.y, first, rows),
                            .ahead = {tile_ahead(job.x, first + rows)}});
    }
}

/* The stride from panel to panel of a matrix that has the pairs of all the job's rows. One more pair keeps it
 * from being a power of two. */
static int64_t paired_panel(const tl_linear_job *job)
{
    return (tl_divide_up(job->x.rows, 2) + 1) * PANEL;
}

/* Packs a tile, whose rows are those from `first` on, with pairs of rows for the depth. */
static void pair_rows(const tl_linear_job *job, const pair *tile, int64_t stride, int64_t width,
                      int64_t first, int64_t rows, float *packed)
{
    for (int64_t c = 0; c < width; c += PANEL) {
        pair *to = (pair *)packed + c / PANEL * paired_panel(job) + first / 2 * PANEL;
        const pair *from = tile + c / 2;
        for (int64_t i = 0; i < rows; i += 2, to += PANEL, from += 2 * stride)
            interleave(to, _mm512_loadu_si512(from),
                       i + 1 < rows ? _mm512_loadu_si512(from + stride) : _mm512_setzero_si512());
    }
}

/* Rounds some rows of the gradient into the tile, and writes their sum, which is the gradient of the bias. */
static void load_gradient(const tl_linear_job *job, const tiles *t, int64_t first, int64_t rows,
                          float *d_bias)
{
    typed_row sums = {d_bias, false};
    for (int64_t c = 0; c < job->out; c += PANEL) {
        run sum = {0};
        for (int64_t i = 0; i < rows; i++) {
            run g = load_run(typed_row_of(job->gradient, first + i), c, job->out);
            sum = (run){sum.low + g.low, sum.high + g.high};
            _mm512_storeu_si512(t->gradient + i * t->gradient_row + c / 2, rounded(g));
        }
        store_lanes(sums, c, lanes_of(job->out - c), sum.low);
        store_lanes(sums, c + LANES, lanes_of(job->out - c - LANES), sum.high);
    }
}

/* Takes a row of t->d_input back through the norm, and writes the gradient of x, if that is wanted. */
static void finish_norm(const tl_linear_job *job, const tiles *t, int64_t r, int64_t i, float factor,
                        float *d_norm)
{
    float *dx = row_of(t->d_input, i);
    through_norm(job, r, dx, row_of(t->kept, i), factor, d_norm);
    if (!tl_has(job->y))
        return;

    typed_row extra = optional_row_of(job->residual, r), out = typed_row_of(job->y, r);
    for (int64_t c = 0; c < job->y.columns; c += LANES) {
        __mmask16 lanes = lanes_of(job->y.columns - c);
        store_lanes(out, c, lanes, extra.data ? load(dx + c) + load_lanes(extra, c, lanes) : load(dx + c));
    }
}

static void backward_block(const tl_linear_job *job, const tiles *t, int64_t block)
{
    int64_t first = first_of(job, job->x.rows, block, STRIP),
            rows = first_of(job, job->x.rows, block + 1, STRIP) - first;
    int64_t vectors = job->out + 2 * job->in * (1 + job->modulation.table.rows),
            pairs = tl_divide_up(job->out, 2);
    float *d_vectors = job->d_vectors + block * vectors, factors[TILE];
    if (job->norm_weight)
        memset(d_vectors, 0, (size_t)vectors * sizeof(float));

    load_gradient(job, t, first, rows, d_vectors);
    bool reads_input = job->activated || job->gelu || job->norm_weight;
    for (int64_t i = 0; reads_input && i < rows; i++)
        factors[i] = load_input(job, t, first + i, i, true);
    if (job->activated) {
        pair_rows(job, t->input, t->input_row, job->in, first, rows, job->activated);
        pair_rows(job, t->gradient, t->gradient_row, job->out, first, rows, job->paired_gradient);
    }
    if (!job->panels)
        return;

    product p = {.a = t->gradient,
                 .b = (pair *)job->panels,
                 .pairs = pairs,
                 .a_row = t->gradient_row,
                 .b_panel = pairs * PANEL,
                 .ahead = {tile_ahead(job->gradient, first + rows), tile_ahead(job->x, first + rows)}};
    if (job->norm_weight) {
        p.out = tl_part_of(t->d_input, 0, rows, 0, job->in);
    } else {
        p.factors = job->gelu ? t->kept : TL_NO_MATRIX;
        p.addend = tl_rows(job->residual, first, rows);
        p.out = tl_rows(job->y, first, rows);
    }
    multiply(&p);
    for (int64_t i = 0; job->norm_weight && i < rows; i++)
        finish_norm(job, t, first + i, i, factors[i], d_vectors + job->out);
}

void tl_bf16_backward(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job job = *(tl_linear_job *)payload;
    const tiles t = tiles_of(&job);
    for (int64_t block = begin; block < end; block++)
        backward_block(&job, &t, block);
}

/* An item is a share of the outputs. */
void tl_bf16_weights(void *payload, int64_t begin, int64_t end)
{
    const tl_linear_job *job = payload;
    int64_t pairs = tl_divide_up(job->x.rows, 2), stride = paired_panel(job);
    for (int64_t block = begin; block < end; block++) {
        int64_t first = first_of(job, job->out, block, PANEL),
                count = first_of(job, job->out, block + 1, PANEL) - first;
        tl_matrix own = tl_rows(job->d_weight, first, count);
        for (int64_t k = 0; k < pairs; k += PAIRS_AT_ONCE)
            multiply(&(product){.a = (pair *)job->paired_gradient + first / PANEL * stride + k * PANEL,
                                .b = (pair *)job->activated + k * PANEL,
                                .pairs = TL_MIN(PAIRS_AT_ONCE, pairs - k),
                                .a_panel = stride,
                                .b_panel = stride,
                                .addend = own,
                                .out = own});
    }
}
