/* Fused attention within a window, after FlashAttention (Dao et al., 2022): a block of queries meets one
 * block of keys at a time, and no weight leaves the cache. It is compiled for factors in float32 and
 * bfloat16.
 *
 * Each query has a lane, so the softmax never sums across a vector. Blocks of keys start at multiples of
 * BLOCK, and every sum runs in the order of the nodes, so the bits depend on neither threads nor tiles. */
#ifndef __AVX2__
#define LANES 4 /* as in the registers of SSE and NEON */
#endif
#include "base/threads.h"
#include "kernels/cpu/small_product.h"

#include <float.h>
#include <math.h>

enum { BLOCK = TL_WINDOW_BLOCK, VECTORS = BLOCK / LANES, BLOCK_WORDS = BLOCK / PER_WORD, LINE = 64 };
enum { SQUARE = BLOCK * BLOCK };

#ifdef TL_BF16_FACTORS
/* Logits are multiplied by this, and are then powers of 2. */
#define LOGIT_UNIT TL_LOG2_E

/* 2^x for x <= 0, within 1e-4, which is far below the rounding of a factor. */
TL_INLINE vec weight_of(vec x)
{
    vec f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(TL_EXP_CUTOFF * LOGIT_UNIT), _CMP_NLT_UQ),
                                  ((0.0770670F * f + 0.2276450F) * f + 0.6951168F) * f + 1, x);
}
#else
#define LOGIT_UNIT 1.0F

TL_INLINE vec weight_of(vec x)
{
    return exp_negative(x);
}
#endif

typedef struct {
    int64_t begin, end;
} range;

/* A block of keys. A factor `along` is [node, word of channels], and one `across` is [word of nodes,
 * channel]. Forward has only the first two, and backward all but the second. */
typedef struct {
    float *k_along, *v_across;
    float *v_along, *k_across;
    float *dk, *dv; /* [node, channel] */
} key_block;

/* One item, and the thread's scratch. */
typedef struct {
    tl_window_job job;
    bool backward;
    int64_t head;
    int64_t padded, words; /* the channels of a head, and their words, in whole vectors */
    range queries, keys;   /* the blocks whose results or gradients this item writes */

    /* A block of queries. */
    float *rows, *along;          /* [query, channel], and their words, on the way in or out */
    float *q_lanes, *g_lanes;     /* [word of channels, query]; g is the gradient of the result */
    float *q_across, *g_across;   /* [word of queries, channel] */
    float *sums;                  /* [channel, query]: the result, or the gradient of q */
    float *top, *total, *mean_dw; /* [query]: of the logits, the weights, and the weights' gradients */

    /* Between it and a block of keys. */
    float *logits;                  /* [key, query] */
    float *across;                  /* [word of keys, query]: the weights, or the logits' gradients */
    float *weights_along, *d_along; /* [key, word of queries] */

    /* The blocks of keys in reach. Block b lies at the place b % job.places. */
    float *places;
    int32_t *held; /* [place]: its block, or -1 */
} item;

static float *carve(float **scratch, int64_t size)
{
    *scratch += size;
    return *scratch - size;
}

/* The first block of queries of a part, and the first block of keys. */
static int64_t first_queries(const tl_window_job *job, int64_t part)
{
    return part * tl_divide_up(job->q.rows, BLOCK) / job->parts;
}

static int64_t first_keys(const tl_window_job *job, int64_t part)
{
    if (part == job->parts)
        return tl_divide_up(job->k.rows, BLOCK);
    return part == 0 ? 0 : job->first / BLOCK + first_queries(job, part);
}

static item start_item(const tl_window_job *job, int64_t index, bool backward)
{
    int64_t part = index % job->parts;
    item it = {.job = *job,
               .backward = backward,
               .head = index / job->parts,
               .padded = tl_round_up(job->width, LANES),
               .words = tl_round_up(tl_divide_up(job->width, PER_WORD), LANES),
               .queries = {first_queries(job, part), first_queries(job, part + 1)},
               .keys = {first_keys(job, part), first_keys(job, part + 1)}};

    float *scratch = row_of(job->scratch, tl_thread_index());
    float **of_channels[TL_WINDOW_OF_QUERIES] = {&it.rows,     &it.along,    &it.q_lanes, &it.g_lanes,
                                                 &it.q_across, &it.g_across, &it.sums};
    float **squares[TL_WINDOW_SQUARES - 1] = {&it.logits, &it.across, &it.weights_along, &it.d_along};
    for (size_t i = 0; i < TL_COUNT(of_channels); i++)
        *of_channels[i] = carve(&scratch, BLOCK * it.padded);
    for (size_t i = 0; i < TL_COUNT(squares); i++)
        *squares[i] = carve(&scratch, SQUARE);
    it.top = carve(&scratch, SQUARE);
    it.total = it.top + BLOCK;
    it.mean_dw = it.total + BLOCK;
    it.held = (int32_t *)carve(&scratch, tl_round_up(job->places, TL_WIDEST_VECTOR));
    it.places = scratch;

    for (int64_t place = 0; place < job->places; place++)
        it.held[place] = -1;
    return it;
}

static bool contains(range r, int64_t i)
{
    return r.begin <= i && i < r.end;
}

/* The item's head, in a block of rows. It has fewer rows at the end of the matrix. */
static tl_matrix block_of(const item *it, tl_matrix m, int64_t block)
{
    m.data = (char *)typed_row_of(m, block * BLOCK).data + it->head * it->job.width * tl_type_size(m.type);
    m.rows = TL_MIN(BLOCK, m.rows - block * BLOCK);
    m.columns = it->job.width;
    return m;
}

/* A head's rows are too short and too far apart for the processor's own prefetcher. */
static void fetch_block(const item *it, tl_matrix m, int64_t block)
{
    if (block * BLOCK >= m.rows)
        return;
    m = block_of(it, m, block);
    for (int64_t r = 0; r < m.rows; r++)
        for (int64_t byte = 0; byte < m.columns * tl_type_size(m.type); byte += LINE)
            __builtin_prefetch((char *)typed_row_of(m, r).data + byte, 0, 2);
}

/* to: [BLOCK, padded], with zeros beyond the matrix. */
static void read_block(const item *it, float *to, tl_matrix whole, int64_t block)
{
    tl_matrix m = block_of(it, whole, block);
    int64_t padded = it->padded, size = tl_type_size(m.type);
    for (int64_t r = 0; r < m.rows; r++, to += padded) {
        typed_row row = typed_row_of(m, r);
        int64_t c = 0;
        for (; c + LANES <= m.columns; c += LANES)
            store(to + c, load_typed(row, c));
        if (c < m.columns) {
            float rest[LANES] = {0};
            memcpy(rest, (char *)row.data + c * size, (size_t)((m.columns - c) * size));
            store(to + c, load_typed((typed_row){rest, row.is_bf16}, 0));
        }
    }
    memset(to, 0, (size_t)((BLOCK - m.rows) * padded) * sizeof *to);
    fetch_block(it, whole, block + 1);
}

static void write_block(const item *it, tl_matrix whole, int64_t block, const float *from)
{
    tl_matrix m = block_of(it, whole, block);
    int64_t padded = it->padded, size = tl_type_size(m.type);
    for (int64_t r = 0; r < m.rows; r++, from += padded) {
        typed_row row = typed_row_of(m, r);
        int64_t c = 0;
        for (; c + LANES <= m.columns; c += LANES)
            store_typed(row, c, load(from + c));
        if (c < m.columns) {
            float rest[LANES];
            store_typed((typed_row){rest, row.is_bf16}, 0, load(from + c));
            memcpy((char *)row.data + c * size, rest, (size_t)((m.columns - c) * size));
        }
    }
}

/* These two make a factor of the item's `rows`, times `scale`. */
static void pack_along(const item *it, float *to, float scale)
{
    int64_t padded = it->padded, words = it->words;
    for (const float *row = it->rows, *end = row + BLOCK * padded; row < end; row += padded) {
        for (int64_t word = 0; word < words; word += LANES, to += LANES) {
            vec v[PER_WORD];
            for (int64_t i = 0, c = word * PER_WORD; i < PER_WORD; i++, c += LANES)
                v[i] = c < padded ? load(row + c) * scale : splat(0);
            store(to, words_along(v));
        }
    }
}

static void pack_across(const item *it, float *to, float scale)
{
    int64_t padded = it->padded;
    for (const float *row = it->rows, *end = row + BLOCK * padded; row < end; row += PER_WORD * padded) {
        for (int64_t c = 0; c < padded; c += LANES, to += LANES) {
            vec v[PER_WORD];
            for (int64_t i = 0; i < PER_WORD; i++)
                v[i] = load(row + i * padded + c) * scale;
            store(to, words_across(v));
        }
    }
}

static void pack_in_lanes(const item *it, float *to, float scale)
{
    pack_along(it, it->along, scale);
    transpose_words(to, it->along, BLOCK, it->words);
}

/* Writes the item's `sums` to a block of rows. */
static void write_sums(const item *it, tl_matrix to, int64_t block, const float *factor_of_query)
{
    for (int64_t c = 0; c < it->padded; c++)
        for (int64_t i = 0; i < BLOCK; i += LANES)
            store(it->sums + c * BLOCK + i, load(it->sums + c * BLOCK + i) * load(factor_of_query + i));
    transpose_words(it->rows, it->sums, it->padded, BLOCK);
    write_block(it, to, block, it->rows);
}

static key_block keys_at(const item *it, int64_t place)
{
    int64_t along = BLOCK * it->words, across = BLOCK_WORDS * it->padded, sums = BLOCK * it->padded;
    float *at = it->places + place * (2 * along + (it->backward ? across + 2 * sums : 0));
    key_block keys = {.k_along = at, .v_across = at + along, .v_along = at + along};
    keys.k_across = keys.v_along + along;
    keys.dk = keys.k_across + across;
    keys.dv = keys.dk + sums;
    return keys;
}

/* Writes back the gradients that a place holds. */
static void vacate(const item *it, int64_t place)
{
    int64_t block = it->held[place];
    if (it->backward && contains(it->keys, block)) {
        write_block(it, it->job.dk, block, keys_at(it, place).dk);
        write_block(it, it->job.dv, block, keys_at(it, place).dv);
    }
}

/* Packs the block, unless an earlier block of queries has done so. */
static key_block find_keys(const item *it, int64_t block)
{
    int64_t place = block % it->job.places;
    key_block keys = keys_at(it, place);
    if (it->held[place] == block)
        return keys;
    vacate(it, place);
    it->held[place] = (int32_t)block;

    read_block(it, it->rows, it->job.k, block);
    pack_along(it, keys.k_along, 1);
    if (it->backward)
        pack_across(it, keys.k_across, 1);
    read_block(it, it->rows, it->job.v, block);
    if (it->backward)
        pack_along(it, keys.v_along, 1);
    else
        pack_across(it, keys.v_across, 1);
    if (it->backward && contains(it->keys, block)) {
        read_block(it, keys.dk, it->job.dk, block);
        read_block(it, keys.dv, it->job.dv, block);
    }
    return keys;
}

/* The keys that a block of queries reaches, widened to whole steps of rows. */
static range keys_in_reach(const tl_window_job *job, int64_t queries)
{
    int64_t first = job->first + queries * BLOCK, end = TL_MIN(first + BLOCK, job->first + job->q.rows);
    return (range){TL_MAX(first - job->reach, 0) / ROW_STEP * ROW_STEP,
                   tl_round_up(TL_MIN(end + job->reach, job->k.rows), ROW_STEP)};
}

/* A block of queries, and some rows of a block of keys. */
typedef struct {
    int64_t queries, keys;
    int64_t row, rows;
} meeting;

static meeting meeting_of(int64_t queries, int64_t keys, range reach)
{
    int64_t row = TL_MAX(reach.begin - keys * BLOCK, 0);
    return (meeting){queries, keys, row, TL_MIN(reach.end - keys * BLOCK, BLOCK) - row};
}

/* to[key, query] = the dot products of the meeting's keys or values with a factor in lanes. */
TL_INLINE void dot_products(const item *it, meeting m, float *to, const float *along, const float *lanes)
{
    multiply_small((small_product){.c = to,
                                   .a = along + m.row * it->words,
                                   .b = lanes,
                                   .rows = m.rows,
                                   .depth = (it->job.width + PER_WORD - 1) / PER_WORD,
                                   .columns = BLOCK,
                                   .a_row = it->words,
                                   .a_depth = 1});
}

/* Sets the logits beyond the window, and those of keys beyond the last, to minus infinity. */
TL_INLINE void mask_logits(const item *it, meeting m)
{
    static const float numbers[TL_WIDEST_VECTOR] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int64_t key = m.keys * BLOCK + m.row, ahead = key - it->job.first - m.queries * BLOCK,
            reach = it->job.reach, existing = it->job.k.rows - key;
    if (ahead + m.rows - 1 <= reach && ahead + reach >= BLOCK - 1 && m.rows <= existing)
        return;
    float *logits = it->logits;
    for (int64_t r = 0; r < m.rows; r++) {
        float lowest = (float)(r < existing ? ahead + r - reach : BLOCK),
              highest = (float)(ahead + r + reach);
        for (int64_t i = 0; i < BLOCK; i += LANES, logits += LANES) {
            vec query = load(numbers) + (float)i;
            store(logits,
                  choose((bits)((query < lowest) | (query > highest)), splat(-INFINITY), load(logits)));
        }
    }
}

/* sums[channel, query] = fade sums + the meeting's keys or values, weighted by the item's `across`. */
TL_INLINE void add_over_keys(const item *it, meeting m, const float *across, const float *fade)
{
    multiply_small((small_product){.c = it->sums,
                                   .a = across + m.row / PER_WORD * it->padded,
                                   .b = it->across,
                                   .rows = (it->job.width + ROW_STEP - 1) / ROW_STEP * ROW_STEP,
                                   .depth = m.rows / PER_WORD,
                                   .columns = BLOCK,
                                   .a_row = 1,
                                   .a_depth = it->padded,
                                   .add = true,
                                   .fade = fade});
}

/* The weights are relative to the top logit so far. When that rises, the earlier sums fade. */
static void attend(const item *it, meeting m)
{
    key_block keys = find_keys(it, m.keys);
    dot_products(it, m, it->logits, keys.k_along, it->q_lanes);
    mask_logits(it, m);

    const float *logits = it->logits;
    float *across = it->across, fade[BLOCK];
    vec top[VECTORS], total[VECTORS] = {0}, ones = words_across((vec[]){splat(1), splat(1)});
    for (int64_t i = 0; i < VECTORS; i++)
        top[i] = load(it->top + i * LANES);
    for (int64_t r = 0; r < m.rows; r += 2)
        for (int64_t i = 0, at = r * BLOCK; i < VECTORS; i++, at += LANES)
            top[i] = larger(top[i], larger(load(logits + at), load(logits + at + BLOCK)));

    /* The total is that of the rounded weights, so that equal values give exactly that value. */
    for (int64_t r = 0; r < m.rows; r += PER_WORD) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < VECTORS; i++, across += LANES) {
            vec weights[PER_WORD];
            for (int64_t j = 0; j < PER_WORD; j++)
                weights[j] = weight_of(load(logits + (r + j) * BLOCK + i * LANES) - top[i]);
            store(across, words_across(weights));
            total[i] = multiply_add(total[i], ones, load(across));
        }
    }

    for (int64_t i = 0, at = 0; i < VECTORS; i++, at += LANES) {
        store(fade + at, weight_of(load(it->top + at) - top[i]));
        store(it->total + at, load(it->total + at) * load(fade + at) + total[i]);
        store(it->top + at, top[i]);
    }
    add_over_keys(it, m, keys.v_across, fade);
}

/* The top logits of a block of queries, and then the inverses of their total weights. */
static float *statistics_of(const item *it, int64_t queries)
{
    return row_of(it->job.statistics, it->head) + queries * 2 * BLOCK;
}

static void forward_block(const item *it, int64_t queries)
{
    read_block(it, it->rows, it->job.q, queries);
    pack_in_lanes(it, it->q_lanes, it->job.scale * LOGIT_UNIT);
    fetch_block(it, it->job.out, queries);
    memset(it->sums, 0, (size_t)(BLOCK * it->padded) * sizeof(float));
    for (int64_t i = 0; i < BLOCK; i++) {
        it->top[i] = -FLT_MAX;
        it->total[i] = 0;
    }

    range reach = keys_in_reach(&it->job, queries);
    for (int64_t keys = reach.begin / BLOCK; keys * BLOCK < reach.end; keys++)
        attend(it, meeting_of(queries, keys, reach));

    /* Lanes beyond the last query may have met no key. */
    float *statistics = statistics_of(it, queries);
    for (int64_t i = 0, count = it->job.q.rows - queries * BLOCK; i < BLOCK; i++) {
        statistics[i] = i < count ? it->top[i] : 0;
        statistics[BLOCK + i] = i < count ? 1 / it->total[i] : 0;
    }
    write_sums(it, it->job.out, queries, statistics + BLOCK);
}

void TL_VARIANT(tl_window_forward)(void *job, int64_t begin, int64_t end)
{
    for (int64_t index = begin; index < end; index++) {
        item it = start_item(job, index, false);
        for (int64_t queries = it.queries.begin; queries < it.queries.end; queries++)
            forward_block(&it, queries);
    }
}

/* The gradient g is divided by the total weight, so that the weights need not be. The weighted mean of the
 * weights' gradients g . v is g . out, for which g is rounded as it is in those. */
static void read_queries_and_gradient(const item *it, int64_t queries)
{
    read_block(it, it->rows, it->job.q, queries);
    pack_in_lanes(it, it->q_lanes, it->job.scale * LOGIT_UNIT);
    pack_across(it, it->q_across, it->job.scale);

    const float *statistics = statistics_of(it, queries);
    memcpy(it->top, statistics, BLOCK * sizeof(float));
    read_block(it, it->rows, it->job.d_out, queries);
    read_block(it, it->sums, it->job.out, queries);
    for (int64_t i = 0, padded = it->padded; i < BLOCK; i++) {
        vec sum = splat(0);
        for (int64_t at = i * padded; at < (i + 1) * padded; at += LANES) {
            vec g = as_factor(load(it->rows + at) * statistics[BLOCK + i]);
            store(it->rows + at, g);
            sum += g * load(it->sums + at);
        }
        it->mean_dw[i] = sum_lanes(sum);
    }
    pack_in_lanes(it, it->g_lanes, 1);
    pack_across(it, it->g_across, 1);
}

/* From the logits of ROW_STEP keys and the gradients of their weights, to the rows from `row` on of the three
 * factors. In float32, `across` serves as `d_along` too. */
TL_INLINE void through_softmax(const item *it, const float *d_weights, int64_t row)
{
    const float *logits = it->logits, *top = it->top, *mean = it->mean_dw;
    float *across = it->across, *weights_along = it->weights_along;
    for (int64_t r = 0; r < ROW_STEP; r += PER_WORD, row += PER_WORD) {
#pragma GCC unroll 2
        for (int64_t word = 0; word < BLOCK_WORDS; word += LANES) {
            vec by_query[PER_WORD][PER_WORD];
            for (int64_t j = 0; j < PER_WORD; j++) {
                vec weights[PER_WORD], d_logits[PER_WORD];
                for (int64_t i = 0, query = word * PER_WORD; i < PER_WORD; i++, query += LANES) {
                    int64_t at = (r + j) * BLOCK + query;
                    weights[i] = weight_of(load(logits + at) - load(top + query));
                    by_query[i][j] = d_logits[i] = weights[i] * (load(d_weights + at) - load(mean + query));
                }
                store(weights_along + (row + j) * BLOCK_WORDS + word, words_along(weights));
                if (PER_WORD > 1)
                    store(it->d_along + (row + j) * BLOCK_WORDS + word, words_along(d_logits));
            }
            for (int64_t i = 0; i < PER_WORD; i++)
                store(across + row / PER_WORD * BLOCK + word * PER_WORD + i * LANES,
                      words_across(by_query[i]));
        }
    }
}

/* to[key, channel] += the block's queries or gradients, weighted by `along`. */
static void add_over_queries(const item *it, meeting m, float *to, const float *along, const float *across)
{
    multiply_small((small_product){.c = to + m.row * it->padded,
                                   .a = along,
                                   .b = across,
                                   .rows = m.rows,
                                   .depth = BLOCK_WORDS,
                                   .columns = it->padded,
                                   .a_row = BLOCK_WORDS,
                                   .a_depth = 1,
                                   .add = true});
}

static void attend_backward(const item *it, meeting m)
{
    key_block keys = find_keys(it, m.keys);
    float *d_weights = it->logits + (int64_t)ROW_STEP * BLOCK;
    for (int64_t row = 0; row < m.rows; row += ROW_STEP) {
        meeting step = {m.queries, m.keys, m.row + row, ROW_STEP};
        dot_products(it, step, it->logits, keys.k_along, it->q_lanes);
        dot_products(it, step, d_weights, keys.v_along, it->g_lanes);
        mask_logits(it, step);
        through_softmax(it, d_weights, row);
    }

    if (contains(it->queries, m.queries))
        add_over_keys(it, m, keys.k_across, NULL);
    if (contains(it->keys, m.keys)) {
        add_over_queries(it, m, keys.dk, PER_WORD > 1 ? it->d_along : it->across, it->q_across);
        add_over_queries(it, m, keys.dv, it->weights_along, it->g_across);
    }
}

/* Of another item's queries, only the meetings with this item's keys are needed. */
static void backward_block(const item *it, int64_t queries)
{
    bool own = contains(it->queries, queries);
    range reach = keys_in_reach(&it->job, queries);
    if (!own)
        reach = (range){TL_MAX(reach.begin, it->keys.begin * BLOCK), TL_MIN(reach.end, it->keys.end * BLOCK)};
    if (reach.begin >= reach.end)
        return;

    read_queries_and_gradient(it, queries);
    memset(it->sums, 0, (size_t)(BLOCK * it->padded) * sizeof(float));
    if (own)
        fetch_block(it, it->job.dq, queries);
    for (int64_t keys = reach.begin / BLOCK; keys * BLOCK < reach.end; keys++)
        attend_backward(it, meeting_of(queries, keys, reach));
    if (!own)
        return;

    float scales[BLOCK];
    for (int64_t i = 0; i < BLOCK; i++)
        scales[i] = it->job.scale;
    write_sums(it, it->job.dq, queries, scales);
}

void TL_VARIANT(tl_window_backward)(void *job, int64_t begin, int64_t end)
{
    for (int64_t index = begin; index < end; index++) {
        item it = start_item(job, index, true);
        for (int64_t queries = 0; queries * BLOCK < it.job.q.rows; queries++)
            backward_block(&it, queries);
        for (int64_t place = 0; place < it.job.places; place++)
            vacate(&it, place);
    }
}
