/* product.h: a product of one thread's, in blocks that stay in its caches.
 *
 * The depth is cut into runs. All strips of a tile pass one run of a panel, and the next run is fetched
 * meanwhile. The strips' runs, and the sums of a group of panels, stay in the second cache. */
#pragma once
#include "kernels/cpu/factors.h"

/* The columns of a group of panels. */
enum { GROUP = 256 };

/* out = (a b + bias) * factors + addend. The last three may be missing, and `addend` may be `out`. */
typedef struct {
    tl_matrix a;   /* the left factor, in words; it has room for whole strips */
    tl_matrix b;   /* the right factor */
    int64_t depth; /* in words */
    const float *bias;
    tl_matrix factors, addend, out;
    float *partial; /* [TILE x GROUP], for the sums between runs; with more rows, the depth must be one run */
    tl_matrix ahead[2]; /* what the thread reads next */
} product;

/* Brings matrices into the cache, a few lines between two strips. */
typedef struct {
    tl_matrix left[2];
    int64_t lines;        /* at a time */
    const char *at, *end; /* of the row at hand, or of several that follow each other */
} fetcher;

/* Spreads the product's `ahead` over so many strips. */
static fetcher fetcher_for(const product *p, int64_t strips)
{
    fetcher f = {0};
    for (size_t i = 0; i < TL_COUNT(f.left); i++) {
        tl_matrix m = p->ahead[i];
        if (!tl_has(m) || m.rows == 0)
            continue;
        f.left[i] = m.stride == m.columns ? (tl_matrix){m.data, 1, m.rows * m.columns, 0, m.type} : m;
        f.lines +=
            tl_divide_up(m.rows * tl_divide_up(m.columns * tl_type_size(m.type), TL_CACHE_LINE), strips);
    }
    return f;
}

static bool next_row(fetcher *f)
{
    for (tl_matrix *m = f->left; m < f->left + TL_COUNT(f->left); m++) {
        if (m->rows > 0) {
            f->at = m->data;
            f->end = f->at + m->columns * tl_type_size(m->type);
            *m = rows_of(*m, 1, m->rows - 1);
            return true;
        }
    }
    f->lines = 0;
    return false;
}

TL_INLINE void fetch_some(fetcher *f)
{
    for (int64_t left = f->lines; left > 0 && (f->at < f->end || next_row(f)); left--, f->at += TL_CACHE_LINE)
        __builtin_prefetch(f->at, 0, 2);
}

/* The place of a strip's sums in a matrix of the result's shape, which may be missing. */
typedef struct {
    char *at;
    int64_t stride; /* in bytes */
    bool is_bf16;
} patch;

TL_INLINE patch patch_of(tl_matrix m, int64_t column)
{
    int64_t size = PER_WORD > 1 ? tl_type_size(m.type) : 4;
    return tl_has(m) ? (patch){(char *)m.data + column * size, m.stride * size, size == 2} : (patch){0};
}

TL_INLINE void fetch_lines(const char *at, int64_t stride, int64_t bytes)
{
#pragma GCC unroll 12
    for (int64_t i = 0; i < STRIP; i++, at += stride)
        for (int64_t offset = 0; offset < bytes; offset += TL_CACHE_LINE)
            __builtin_prefetch(at + offset);
}

TL_INLINE void fetch_patch(patch p, int64_t row)
{
    if (p.at && PER_WORD > 1 && p.is_bf16)
        fetch_lines(p.at + row * p.stride, p.stride, PANEL * sizeof(uint16_t));
    else if (p.at)
        fetch_lines(p.at + row * p.stride, p.stride, PANEL * sizeof(float));
}

/* Where the sums of one run of a panel go: out = (sums + bias + earlier) * factors + addend. */
typedef struct {
    patch bias, earlier, factors, addend, out; /* the stride of the bias is zero */
    int64_t width;
} destination;

typedef enum { ADD, MULTIPLY, STORE } action;

TL_INLINE void act_on_row(action what, vec sums[VECTORS], typed_row row, int64_t width)
{
#pragma GCC unroll 4
    for (int64_t j = 0; j < VECTORS; j++) {
        if (what == ADD)
            sums[j] += load_until(row, j * LANES, width);
        else if (what == MULTIPLY)
            sums[j] *= load_until(row, j * LANES, width);
        else
            store_until(row, j * LANES, width, sums[j]);
    }
}

/* The type is tested once for all rows, and the loops unroll, so that the sums stay in registers. */
TL_INLINE void act(action what, vec sums[][VECTORS], patch p, int64_t row, int64_t rows, int64_t width)
{
    if (!p.at)
        return;
    char *at = p.at + row * p.stride;
    if (PER_WORD > 1 && p.is_bf16) {
#pragma GCC unroll 12
        for (int64_t i = 0; i < rows; i++, at += p.stride)
            act_on_row(what, sums[i], (typed_row){at, true}, width);
    } else {
#pragma GCC unroll 12
        for (int64_t i = 0; i < rows; i++, at += p.stride)
            act_on_row(what, sums[i], (typed_row){at, false}, width);
    }
}

TL_INLINE void finish(const destination *d, vec sums[][VECTORS], int64_t row, int64_t rows, int64_t width)
{
    act(ADD, sums, (patch){.at = d->bias.at}, row, rows, width);
    act(ADD, sums, (patch){d->earlier.at, PANEL * sizeof(float), false}, row, rows, width);
    act(MULTIPLY, sums, d->factors, row, rows, width);
    act(ADD, sums, d->addend, row, rows, width);
    act(STORE, sums, d->out, row, rows, width);
}

/* A strip that lacks rows or columns. */
static __attribute__((noinline)) void multiply_edge(const destination *d, const strip_job *f, int64_t row,
                                                    int64_t rows)
{
    _Alignas(TL_CACHE_LINE) vec sums[STRIP][VECTORS];
    multiply_strip(sums, *f);
    for (int64_t i = 0; i < rows; i++)
        finish(d, sums + i, row + i, 1, d->width);
}

static __attribute__((noinline)) void multiply_whole(const destination *d, const strip_job *f, int64_t row)
{
    fetch_patch(d->out, row);
    fetch_patch(d->factors, row);
    if (d->addend.at != d->out.at)
        fetch_patch(d->addend, row);

    _Alignas(TL_CACHE_LINE) vec sums[STRIP][VECTORS];
    multiply_strip(sums, *f);
    finish(d, sums, row, STRIP, PANEL);
}

/* The words from `first` on of the panel that starts at `column`. */
typedef struct {
    int64_t column, first, depth;
} run;

TL_INLINE destination destination_of(const product *p, run r)
{
    patch partial = {(char *)(p->partial + r.column % GROUP * TILE), PANEL * sizeof(float), false};
    destination d = {.earlier = r.first > 0 ? partial : (patch){0}, .out = partial, .width = PANEL};
    if (r.first + r.depth < p->depth)
        return d;

    d.bias.at = p->bias ? (char *)(p->bias + r.column) : NULL;
    d.factors = patch_of(p->factors, r.column);
    d.addend = patch_of(p->addend, r.column);
    d.out = patch_of(p->out, r.column);
    d.width = TL_MIN(PANEL, p->out.columns - r.column);
    return d;
}

TL_INLINE const float *words_in(const product *p, run r)
{
    return row_of(p->b, r.column / PANEL) + r.first * PANEL;
}

/* The runs of one depth go through the panels of a group. After the last run comes one beyond the columns. */
TL_INLINE run run_after(const product *p, run r, int64_t longest)
{
    int64_t group = r.column / GROUP * GROUP;
    if (r.column + PANEL < TL_MIN(group + GROUP, p->out.columns))
        return (run){r.column + PANEL, r.first, r.depth};
    if (r.first + r.depth < p->depth)
        return (run){group, r.first + r.depth, TL_MIN(longest, p->depth - r.first - r.depth)};
    return (run){r.column + PANEL, 0, longest};
}

TL_INLINE void multiply_run(const product *p, run r, const float *next, int64_t pace, fetcher *ahead)
{
    const destination d = destination_of(p, r);
    strip_job f = {.a_row = p->a.stride,
                   .b = words_in(p, r),
                   .depth = r.depth,
                   .next = (const char *)next,
                   .pace = pace};
    for (int64_t row = 0; row < p->out.rows; row += STRIP, f.next += r.depth / STEP * pace) {
        fetch_some(ahead);
        f.a = row_of(p->a, row) + r.first;
        if (row + STRIP <= p->out.rows && d.width == PANEL)
            multiply_whole(&d, &f, row);
        else
            multiply_edge(&d, &f, row, TL_MIN(STRIP, p->out.rows - row));
    }
}

static __attribute__((noinline)) void multiply(const product *given)
{
    const product p = *given; /* a copy cannot alias the result */
    if (p.out.rows == 0 || p.out.columns == 0)
        return;
    int64_t strips = tl_divide_up(p.out.rows, STRIP), runs = TL_MAX(tl_divide_up(p.depth, DEPTH), 1);
    int64_t longest = tl_round_up(tl_divide_up(p.depth, runs), STEP),
            pace = (int64_t)sizeof(float) * STEP * PANEL / strips;
    fetcher ahead = fetcher_for(&p, strips * runs * tl_divide_up(p.out.columns, PANEL));

    begin_strips();
    for (run r = {.depth = longest}; r.column < p.out.columns;) {
        /* The next tile starts with the first run again. */
        run next = run_after(&p, r, longest);
        multiply_run(&p, r, next.column < p.out.columns ? words_in(&p, next) : p.b.data, pace, &ahead);
        r = next;
    }
    end_strips();
}
