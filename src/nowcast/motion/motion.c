/* This is the method of Lucas and Kanade, from coarse images to fine ones. Their normal equations are summed
 * in cells, and again in ever larger cells, up to the whole frame. Each size of cell is then solved with the
 * next larger one as its prior, so the motion has detail only where echoes show it. */
#include "nowcast/motion/motion.h"

#include "nowcast/domain.h"

/* A cell is so many pixels of a layer wide. No layer is halved to less than the smallest side. */
enum { MOST_FRAMES = 3, CELL = 8, ITERATIONS = 3, SMALLEST_SIDE = 16, MOST_HALVINGS = 4 };

/* The weight of the prior, in squared gradients of the level, summed over a cell. */
static const float stiffness = 0.01F;
/* A mismatch of this many levels halves a pixel's weight, since it is growth or decay rather than motion. */
static const float usual_mismatch = 0.2F;

/* The sums of [yy yx; yx xx] velocity = [y; x], where y is down and x is to the right. */
enum { YY, YX, XX, Y, X, SUMS };

typedef struct {
    tl_image sums[SUMS];
    float cell;
} equations;

/* A frame's levels at one resolution. They are NaN where it is masked. */
typedef struct {
    tl_image levels;
    int pixel; /* the side of a pixel, in those of the frame */
} layer;

/* Blurs the image among its unmasked pixels. */
static void smooth(tl_ctx *ctx, tl_image image)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_image sums = tl_image_new(ctx, image.rows, image.columns);
    tl_image seen = tl_image_new(ctx, image.rows, image.columns);
    for (size_t i = 0; i < tl_image_size(image); i++) {
        seen.values[i] = isnan(image.values[i]) ? 0 : 1;
        sums.values[i] = isnan(image.values[i]) ? 0 : image.values[i];
    }
    tl_image_blur(ctx, sums, 1);
    tl_image_blur(ctx, seen, 1);
    for (size_t i = 0; i < tl_image_size(image); i++)
        image.values[i] = seen.values[i] > 0.5F ? sums.values[i] / seen.values[i] : NAN;
    tl_scope_close(ctx, scope);
}

tl_image tl_motion_levels(tl_ctx *ctx, tl_echo echo, tl_frames frames, int frame)
{
    tl_image levels = tl_image_new(ctx, frames.rows, frames.columns);
    const float *values = frames.values + (size_t)frame * tl_image_size(levels);
    float most = tl_value_of(echo, INFINITY);
    for (size_t i = 0; i < tl_image_size(levels); i++)
        levels.values[i] = isnan(values[i]) ? NAN : tl_level_of(echo, TL_MIN(values[i], most));
    return levels;
}

/* layers: [halvings + 1], the finest first. */
static void build_pyramid(tl_ctx *ctx, tl_echo echo, tl_frames frames, int frame, int halvings, layer *layers)
{
    tl_image levels = tl_motion_levels(ctx, echo, frames, frame);
    for (int h = 0; h <= halvings; h++) {
        if (h > 0)
            levels = tl_image_halve(ctx, levels);
        smooth(ctx, levels);
        layers[h] = (layer){.levels = levels, .pixel = 1 << h};
    }
}

/* The centre of a square of this side, in the pixels of the frame. */
static tl_position centre_of(int row, int column, float side)
{
    return (tl_position){((float)row + 0.5F) * side - 0.5F, ((float)column + 0.5F) * side - 0.5F};
}

/* The earlier layer as the motion carries it to the time of the next. It is NaN where it comes from outside.
 * velocities: [pixel], in the layer's own pixels. */
static tl_image carry(tl_ctx *ctx, tl_image earlier, const tl_position *velocities)
{
    tl_image carried = tl_image_new(ctx, earlier.rows, earlier.columns);
    size_t i = 0;
    for (int row = 0; row < earlier.rows; row++) {
        for (int column = 0; column < earlier.columns; column++, i++) {
            tl_position from = {(float)row - velocities[i].row, (float)column - velocities[i].column};
            carried.values[i] = tl_image_contains(earlier, from)
                                    ? tl_image_interpolate(earlier, tl_image_locate(earlier, from))
                                    : NAN;
        }
    }
    return carried;
}

/* Adds what one pair of frames says, linearised about the velocities so far. */
static void add_pair(equations *e, tl_image carried, layer later, const tl_position *velocities)
{
    const float *a = carried.values, *b = later.levels.values;
    size_t width = (size_t)carried.columns;
    int per_cell = (int)e->cell / later.pixel;
    for (int row = 1; row + 1 < carried.rows; row++) {
        for (int column = 1; column + 1 < carried.columns; column++) {
            size_t i = (size_t)row * width + (size_t)column;
            float dy = (a[i + width] - a[i - width] + b[i + width] - b[i - width]) / 4;
            float dx = (a[i + 1] - a[i - 1] + b[i + 1] - b[i - 1]) / 4;
            float mismatch = a[i] - b[i];
            if (isnan(dy + dx + mismatch) || (dy == 0 && dx == 0))
                continue;

            float weight = 1 / (1 + mismatch * mismatch / (usual_mismatch * usual_mismatch));
            float moved =
                (mismatch + dy * velocities[i].row + dx * velocities[i].column) * (float)later.pixel;
            size_t cell = (size_t)(row / per_cell) * (size_t)e->sums->columns + (size_t)(column / per_cell);
            e->sums[YY].values[cell] += weight * dy * dy;
            e->sums[YX].values[cell] += weight * dy * dx;
            e->sums[XX].values[cell] += weight * dx * dx;
            e->sums[Y].values[cell] += weight * dy * moved;
            e->sums[X].values[cell] += weight * dx * moved;
        }
    }
}

static tl_motion motion_on(tl_ctx *ctx, tl_image cells, float cell)
{
    return (tl_motion){.down = tl_image_new(ctx, cells.rows, cells.columns),
                       .right = tl_image_new(ctx, cells.rows, cells.columns),
                       .cell = cell};
}

/* The equations of cells that are twice as wide. */
static equations widen(tl_ctx *ctx, const equations *e)
{
    equations wider = {.cell = 2 * e->cell};
    for (int s = 0; s < SUMS; s++) {
        tl_image own = e->sums[s], sums = tl_image_new(ctx, (own.rows + 1) / 2, (own.columns + 1) / 2);
        for (int row = 0; row < own.rows; row++)
            for (int column = 0; column < own.columns; column++)
                sums.values[row / 2 * sums.columns + column / 2] += own.values[row * own.columns + column];
        wider.sums[s] = sums;
    }
    return wider;
}

/* Each cell's equations take in those of its neighbours, and are solved with the prior. */
static tl_motion solve_cells(tl_ctx *ctx, const equations *e, const tl_motion *prior, float weight)
{
    tl_motion motion = motion_on(ctx, e->sums[0], e->cell);
    for (int s = 0; tl_image_size(motion.down) > 1 && s < SUMS; s++)
        tl_image_blur(ctx, e->sums[s], 1);

    size_t i = 0;
    for (int row = 0; row < motion.down.rows; row++) {
        for (int column = 0; column < motion.down.columns; column++, i++) {
            tl_position expected = tl_motion_at(prior, centre_of(row, column, e->cell));
            double yy = e->sums[YY].values[i] + weight, xx = e->sums[XX].values[i] + weight;
            double yx = e->sums[YX].values[i], determinant = yy * xx - yx * yx;
            double y = e->sums[Y].values[i] + weight * expected.row;
            double x = e->sums[X].values[i] + weight * expected.column;
            bool solvable = determinant > 0;
            motion.down.values[i] = solvable ? (float)((xx * y - yx * x) / determinant) : expected.row;
            motion.right.values[i] = solvable ? (float)((yy * x - yx * y) / determinant) : expected.column;
        }
    }
    return motion;
}

static tl_motion solve(tl_ctx *ctx, equations finest)
{
    enum { MOST_SIZES = 32 };
    equations *sizes = TL_NEW(ctx, equations, MOST_SIZES);
    sizes[0] = finest;
    int widest = 0;
    for (; tl_image_size(sizes[widest].sums[0]) > 1; widest++)
        sizes[widest + 1] = widen(ctx, &sizes[widest]);

    /* The whole frame's prior is that nothing moves. It is weak, so that a lone shower keeps its speed. */
    tl_motion motion = motion_on(ctx, sizes[widest].sums[0], sizes[widest].cell);
    for (int size = widest; size >= 0; size--)
        motion = solve_cells(ctx, &sizes[size], &motion, size == widest ? stiffness / 100 : stiffness);
    return motion;
}

/* layers: [count], of one resolution. */
static tl_motion refine(tl_ctx *ctx, const tl_motion *motion, const layer *layers, int count)
{
    tl_image grid = layers->levels;
    float pixel = (float)layers->pixel;
    equations e = {.cell = CELL * pixel};
    for (int s = 0; s < SUMS; s++)
        e.sums[s] =
            tl_image_new(ctx, (int)tl_divide_up(grid.rows, CELL), (int)tl_divide_up(grid.columns, CELL));

    tl_scope scope = tl_scope_open(ctx);
    tl_position *velocities = TL_NEW(ctx, tl_position, tl_image_size(grid)), *next = velocities;
    for (int row = 0; row < grid.rows; row++) {
        for (int column = 0; column < grid.columns; column++) {
            tl_position velocity = tl_motion_at(motion, centre_of(row, column, pixel));
            *next++ = (tl_position){velocity.row / pixel, velocity.column / pixel};
        }
    }
    for (int f = 1; f < count; f++)
        add_pair(&e, carry(ctx, layers[f - 1].levels, velocities), layers[f], velocities);
    tl_scope_close(ctx, scope);
    return solve(ctx, e);
}

tl_motion tl_motion_estimate(tl_ctx *ctx, tl_echo echo, tl_frames frames)
{
    int count = TL_MIN(frames.count, MOST_FRAMES), halvings = 0;
    while (halvings < MOST_HALVINGS && TL_MIN(frames.rows, frames.columns) >> (halvings + 1) >= SMALLEST_SIDE)
        halvings++;
    tl_image cells = {.rows = (int)tl_divide_up(frames.rows, CELL),
                      .columns = (int)tl_divide_up(frames.columns, CELL)};
    tl_motion result = motion_on(ctx, cells, CELL), motion = result;

    tl_scope scope = tl_scope_open(ctx);
    layer pyramids[MOST_FRAMES][MOST_HALVINGS + 1];
    for (int f = 0; f < count; f++)
        build_pyramid(ctx, echo, frames, frames.count - count + f, halvings, pyramids[f]);

    for (int h = halvings; h >= 0; h--) {
        layer layers[MOST_FRAMES] = {0};
        for (int f = 0; f < count; f++)
            layers[f] = pyramids[f][h];
        for (int i = 0; count > 1 && i < ITERATIONS; i++)
            motion = refine(ctx, &motion, layers, count);
    }

    for (size_t i = 0; i < tl_image_size(cells); i++) {
        result.down.values[i] = motion.down.values[i];
        result.right.values[i] = motion.right.values[i];
    }
    tl_scope_close(ctx, scope);
    return result;
}
