/* The nowcaster's group norms and cuboid attention, forward only. kernels/jobs.h says what each kernel does.
 */
#include "kernels/cpu/vector.h"

/* The lanes beyond `count` are zero. */
TL_INLINE vec load_some(const float *from, int64_t count)
{
    if (count >= LANES)
        return load(from);
    vec v = {0};
    for (int64_t i = 0; i < count; i++)
        v[i] = from[i];
    return v;
}

TL_INLINE void store_some(float *to, vec v, int64_t count)
{
    if (count >= LANES)
        store(to, v);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = v[i];
}

/* Sums x - centre, or its square, down the rows. Only short runs of rows are summed in float32. */
TL_INLINE void sum_rows(tl_matrix x, vec centre, bool squared, double sums[LANES])
{
    enum { RUN = 32 };
    memset(sums, 0, LANES * sizeof *sums);
    for (int64_t first = 0; first < x.rows; first += RUN) {
        vec run = {0};
        for (int64_t r = first; r < TL_MIN(first + RUN, x.rows); r++) {
            vec deviation = load_some(row_of(x, r), x.columns) - centre;
            run += squared ? deviation * deviation : deviation;
        }
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += run[lane];
    }
}

/* x has at most LANES columns. */
TL_INLINE void measure_channels(tl_matrix x, tl_channel_moments *moments)
{
    double sums[LANES], squares[LANES];
    vec first = load_some(row_of(x, 0), x.columns), mean = {0};
    sum_rows(x, first, false, sums);
    for (int lane = 0; lane < LANES; lane++)
        mean[lane] = (float)(first[lane] + sums[lane] / (double)x.rows);

    sum_rows(x, mean, true, squares);
    for (int64_t c = 0; c < x.columns; c++)
        moments[c] = (tl_channel_moments){.mean = mean[c], .variance = squares[c] / (double)x.rows};
}

void TL_VARIANT(tl_channel_statistics)(void *payload, int64_t begin, int64_t end)
{
    const tl_group_norm_job job = *(tl_group_norm_job *)payload;
    int64_t channels = job.x.columns, runs = tl_divide_up(channels, TL_WIDEST_VECTOR);
    for (int64_t item = begin; item < end; item++) {
        int64_t sample = item / runs, first = item % runs * TL_WIDEST_VECTOR;
        for (int64_t c = first; c < TL_MIN(first + TL_WIDEST_VECTOR, channels); c += LANES) {
            tl_matrix part = tl_float_matrix(row_of(job.x, sample * job.cells) + c, job.cells,
                                             TL_MIN(LANES, channels - c));
            part.stride = job.x.stride;
            measure_channels(part, job.moments + sample * channels + c);
        }
    }
}

TL_INLINE vec silu(vec x)
{
    vec small = exp_negative((vec)((bits)x | 0x80000000));
    return x * choose((bits)(x < 0), small, splat(1)) / (1 + small);
}

void TL_VARIANT(tl_group_norm)(void *payload, int64_t begin, int64_t end)
{
    const tl_group_norm_job job = *(tl_group_norm_job *)payload;
    int64_t channels = job.x.columns;
    for (int64_t sample = begin / job.cells; sample * job.cells < end; sample++) {
        const float *centres = job.centres + sample * channels, *scales = job.scales + sample * channels;
        for (int64_t r = TL_MAX(begin, sample * job.cells); r < TL_MIN(end, (sample + 1) * job.cells); r++) {
            for (int64_t c = 0; c < channels; c += LANES) {
                int64_t left = channels - c;
                vec centred = load_some(row_of(job.x, r) + c, left) - load_some(centres + c, left);
                vec y = centred * load_some(scales + c, left) + load_some(job.bias + c, left);
                store_some(row_of(job.out, r) + c, job.silu ? silu(y) : y, left);
            }
        }
    }
}

/* One head of one cuboid. */
typedef struct {
    int64_t cells, width;
    const float *queries[TL_CUBOID_CELLS], *keys[TL_CUBOID_CELLS], *values[TL_CUBOID_CELLS];
    float *results[TL_CUBOID_CELLS]; /* NULL for padding */
    const float *bias;               /* [key, query] */
} head;

/* shares: [key]. A lane is a query, from `first` on. They are not normalised, and their sum is returned. */
TL_INLINE vec weigh_keys(const head *h, int64_t first, float scale, vec *shares)
{
    int64_t count = TL_MIN(LANES, h->cells - first);
    float queries[TL_CUBOID_WIDTH][LANES];
    memset(queries, 0, (size_t)h->width * sizeof *queries);
    for (int64_t q = 0; q < count; q++)
        for (int64_t d = 0; d < h->width; d++)
            queries[d][q] = h->queries[first + q][d];

    vec largest = splat(-__builtin_inff());
    for (int64_t k = 0; k < h->cells; k++) {
        vec product = {0};
        for (int64_t d = 0; d < h->width; d++)
            product += load(queries[d]) * h->keys[k][d];
        shares[k] = product * scale + load(h->bias + k * h->cells + first);
        largest = larger(shares[k], largest);
    }

    vec total = {0};
    for (int64_t k = 0; k < h->cells; k++) {
        shares[k] = exp_negative(shares[k] - largest);
        total += shares[k];
    }
    return total;
}

TL_INLINE void attend(const head *h, float scale)
{
    for (int64_t first = 0; first < h->cells; first += LANES) {
        vec shares[TL_CUBOID_CELLS];
        vec factor = 1 / weigh_keys(h, first, scale, shares);
        for (int64_t q = 0; q < TL_MIN(LANES, h->cells - first); q++) {
            for (int64_t d = 0; h->results[first + q] && d < h->width; d += LANES) {
                vec sum = {0};
                for (int64_t k = 0; k < h->cells; k++)
                    sum += shares[k][q] * load_some(h->values[k] + d, h->width - d);
                store_some(h->results[first + q] + d, sum * factor[q], h->width - d);
            }
        }
    }
}

void TL_VARIANT(tl_cuboid_attention)(void *payload, int64_t begin, int64_t end)
{
    static const float padding[TL_CUBOID_WIDTH] = {0};
    const tl_cuboid_job job = *(tl_cuboid_job *)payload;
    int64_t channels = job.out.columns, cells = job.places.columns, cuboids = job.places.rows;
    head h = {.cells = cells, .width = channels / job.heads};
    for (int64_t item = begin; item < end; item++) {
        int64_t cuboid = item % cuboids, first_row = item / cuboids * job.volume;
        for (int64_t index = 0; index < job.heads; index++) {
            for (int64_t c = 0; c < cells; c++) {
                int64_t place = (int64_t)row_of(job.places, cuboid)[c], row = first_row + place - 1;
                if (place == 0) {
                    h.queries[c] = h.keys[c] = h.values[c] = padding;
                    h.results[c] = NULL;
                    continue;
                }
                h.queries[c] = row_of(job.qkv, row) + index * h.width;
                h.keys[c] = h.queries[c] + channels;
                h.values[c] = h.queries[c] + 2 * channels;
                h.results[c] = row_of(job.out, row) + index * h.width;
            }
            h.bias = job.bias + cuboid * job.bias_stride + index * cells * cells;
            attend(&h, job.scale);
        }
    }
}
