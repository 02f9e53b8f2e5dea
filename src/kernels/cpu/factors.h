/* factors.h: brings matrices into the layouts that kernels/cpu/product.h multiplies.
 *
 * A left factor has rows of words. A right factor is packed as [panel, word of the depth, column in the
 * panel]. Both are padded with zeros to a depth of whole steps. */
#pragma once
#ifdef __AMX_BF16__
#include "kernels/cpu/bf16/amx.h"
#else
#include "kernels/cpu/strip.h"
#endif

/* The numbers in a vector of words. */
enum { SPAN = PER_WORD * LANES };

/* The words of a depth of so many numbers, with their padding. */
TL_INLINE int64_t words_of(int64_t depth)
{
    return tl_round_up(tl_divide_up(depth, PER_WORD), STEP);
}

/* Products in float32 never meet bfloat16, so their tests of the type drop out. */
TL_INLINE typed_row row_at(tl_matrix m, int64_t row)
{
    return PER_WORD > 1 ? typed_row_of(m, row) : (typed_row){.data = row_of(m, row)};
}

/* Like tl_part_of and tl_rows. A kernel never sees a matrix without data, unless that is missing. */
TL_INLINE tl_matrix part_of(tl_matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    if (!tl_has(m))
        return m;
    return (tl_matrix){(char *)row_at(m, row).data + column * tl_type_size(m.type), rows, columns, m.stride,
                       m.type};
}

TL_INLINE tl_matrix rows_of(tl_matrix m, int64_t first, int64_t count)
{
    return part_of(m, first, count, 0, m.columns);
}

static __attribute__((noinline)) vec load_end(typed_row row, int64_t column, int64_t count)
{
    vec padded = {0};
    size_t size = row.is_bf16 ? 2 : 4;
    memcpy(&padded, (char *)row.data + (size_t)column * size, (size_t)count * size);
    return load_typed((typed_row){&padded, row.is_bf16}, 0);
}

static __attribute__((noinline)) void store_end(typed_row row, int64_t column, int64_t count, vec v)
{
    vec converted;
    size_t size = row.is_bf16 ? 2 : 4;
    store_typed((typed_row){&converted, row.is_bf16}, 0, v);
    memcpy((char *)row.data + (size_t)column * size, &converted, (size_t)count * size);
}

/* Zero from `width` on. */
TL_INLINE vec load_until(typed_row row, int64_t column, int64_t width)
{
    if (__builtin_expect(column + LANES <= width, true))
        return load_typed(row, column);
    return column < width ? load_end(row, column, width - column) : splat(0);
}

TL_INLINE void store_until(typed_row row, int64_t column, int64_t width, vec v)
{
    if (__builtin_expect(column + LANES <= width, true))
        store_typed(row, column, v);
    else if (column < width)
        store_end(row, column, width - column, v);
}

/* The words of a row from `column` on. `whole` promises that they lie within it. */
TL_INLINE vec load_along(typed_row row, int64_t column, int64_t width, bool whole)
{
    if (whole && row.is_bf16)
        return load((float *)((uint16_t *)row.data + column));
    vec v[PER_WORD];
    for (int64_t i = 0; i < PER_WORD; i++)
        v[i] = whole ? load_typed(row, column + i * LANES) : load_until(row, column + i * LANES, width);
    return words_along(v);
}

/* The words of a vector of columns, from `row` on. `whole` promises that they lie within the matrix. */
TL_INLINE vec load_across(tl_matrix m, int64_t row, int64_t column, bool whole)
{
    vec v[PER_WORD];
    for (int64_t i = 0; i < PER_WORD; i++) {
        if (whole)
            v[i] = load_typed(row_at(m, row + i), column);
        else
            v[i] = row + i < m.rows ? load_until(row_at(m, row + i), column, m.columns) : splat(0);
    }
    return words_across(v);
}

/* Writes a row of a left factor. */
TL_INLINE void pack_row(float *to, typed_row from, int64_t width)
{
    int64_t c = 0;
    for (; c + SPAN <= width; c += SPAN, to += LANES)
        store(to, load_along(from, c, width, true));
    if (c < width)
        store(to, load_along(from, c, width, false));
}

/* Writes the words of PER_WORD rows, from `row` on, for `columns` columns from `first` on. */
TL_INLINE void pack_across(float *to, tl_matrix from, int64_t row, int64_t first, int64_t columns)
{
    int64_t c = 0, within = row + PER_WORD <= from.rows ? TL_MIN(columns, from.columns - first) : 0;
    for (; c + LANES <= within; c += LANES)
        store(to + c, load_across(from, row, first + c, true));
    for (; c < columns; c += LANES)
        store(to + c, load_across(from, row, first + c, false));
}

/* Writes the transpose of the matrix as a left factor, in whole squares of LANES words. It reads along the
 * rows, since a column would crowd into few sets of the cache. */
static void pack_rows_transposed(float *to, int64_t stride, tl_matrix from)
{
    enum { WIDTH = TILE + LANES };
    _Alignas(TL_CACHE_LINE) float words[LANES][WIDTH];
    for (int64_t first = 0; first < from.columns; first += WIDTH) {
        tl_matrix part = part_of(from, 0, from.rows, first, TL_MIN(WIDTH, from.columns - first));
        for (int64_t r = 0; r < part.rows; r += SPAN) {
            for (int64_t i = 0; i < LANES; i++)
                pack_across(words[i], part, r + i * PER_WORD, 0, part.columns);
            for (int64_t c = 0; c < part.columns; c += LANES)
                transpose_square(to + (first + c) * stride + r / PER_WORD, stride, words[0] + c, WIDTH);
        }
    }
}

/* Writes the rows of `from` to a right factor, from its row `first` on. Only its last rows are padded. */
static void pack_panels(tl_matrix panels, int64_t first, tl_matrix from, bool last)
{
    enum { ROWS = 8 }; /* that are read side by side */
    int64_t rows = last ? words_of(first + from.rows) * PER_WORD - first : from.rows;
    for (int64_t r = 0; r < rows; r += ROWS) {
        for (int64_t c = 0; c < from.columns; c += PANEL) {
            float *to = row_of(panels, c / PANEL) + (first + r) / PER_WORD * PANEL;
            if (r + ROWS <= from.rows && c + PANEL <= from.columns) {
                for (int64_t i = 0; i < ROWS; i += PER_WORD, to += PANEL)
                    for (int64_t j = 0; j < PANEL; j += LANES)
                        store(to + j, load_across(from, r + i, c + j, true));
            } else {
#pragma GCC unroll 1
                for (int64_t i = r; i < TL_MIN(r + ROWS, rows); i += PER_WORD, to += PANEL)
                    pack_across(to, from, i, c, PANEL);
            }
        }
    }
}

/* Writes the transpose of `from` to a right factor, from its column `first` on, which starts a panel. */
static void pack_panels_transposed(tl_matrix panels, int64_t first, tl_matrix from)
{
    for (int64_t r = 0; r < tl_round_up(from.rows, PANEL); r += LANES) {
        float *to = row_of(panels, (first + r) / PANEL) + r % PANEL;
        for (int64_t c = 0; c < from.columns; c += SPAN, to += (int64_t)LANES * PANEL) {
            vec square[LANES];
            if (r + LANES <= from.rows && c + SPAN <= from.columns) {
                for (int64_t i = 0; i < LANES; i++)
                    square[i] = load_along(row_at(from, r + i), c, from.columns, true);
            } else {
#pragma GCC unroll 1
                for (int64_t i = 0; i < LANES; i++)
                    square[i] = r + i < from.rows ? load_along(row_at(from, r + i), c, from.columns, false)
                                                  : splat(0);
            }
            transpose_square(to, PANEL, (float *)square, LANES);
        }
    }
}

/* A panel is a row, with room for whole squares. One more word keeps its length from being a power of two. */
static tl_matrix packed_shape(int64_t depth, int64_t columns)
{
    return tl_float_matrix(NULL, tl_divide_up(columns, PANEL),
                           (tl_divide_up(depth, SPAN) * LANES + 1) * PANEL);
}
