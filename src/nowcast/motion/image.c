#include "nowcast/motion/image.h"

#include <string.h>

tl_image tl_image_new(tl_ctx *ctx, int rows, int columns)
{
    return (tl_image){
        .rows = rows, .columns = columns, .values = TL_NEW(ctx, float, (size_t)rows * (size_t)columns)};
}

static void add_scaled(float *restrict sums, const float *restrict values, float factor, int count)
{
    for (int i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

void tl_image_blur(tl_ctx *ctx, tl_image image, int spacing)
{
    static const float taps[] = {1 / 16.0F, 4 / 16.0F, 6 / 16.0F, 4 / 16.0F, 1 / 16.0F};
    tl_scope scope = tl_scope_open(ctx);
    tl_image along_rows = tl_image_new(ctx, image.rows, image.columns);
    size_t width = (size_t)image.columns;

    for (int row = 0; row < image.rows; row++) {
        for (int tap = 0; tap < (int)TL_COUNT(taps); tap++) {
            int shift = (tap - 2) * spacing, first = TL_MAX(-shift, 0);
            int count = image.columns - TL_MAX(shift, -shift);
            if (count > 0)
                add_scaled(along_rows.values + (size_t)row * width + first,
                           image.values + (size_t)row * width + first + shift, taps[tap], count);
        }
    }

    memset(image.values, 0, tl_image_size(image) * sizeof *image.values);
    for (int row = 0; row < image.rows; row++) {
        for (int tap = 0; tap < (int)TL_COUNT(taps); tap++) {
            int source = row + (tap - 2) * spacing;
            if (source >= 0 && source < image.rows)
                add_scaled(image.values + (size_t)row * width, along_rows.values + (size_t)source * width,
                           taps[tap], image.columns);
        }
    }
    tl_scope_close(ctx, scope);
}

tl_image tl_image_halve(tl_ctx *ctx, tl_image image)
{
    tl_image half = tl_image_new(ctx, (image.rows + 1) / 2, (image.columns + 1) / 2);
    float *out = half.values;
    for (int row = 0; row < image.rows; row += 2) {
        const float *upper = image.values + (size_t)row * (size_t)image.columns;
        const float *lower = row + 1 < image.rows ? upper + image.columns : upper;
        for (int left = 0; left < image.columns; left += 2) {
            int right = TL_MIN(left + 1, image.columns - 1);
            *out++ = (upper[left] + upper[right] + lower[left] + lower[right]) / 4;
        }
    }
    return half;
}
