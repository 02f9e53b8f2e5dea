#include "verify/area.h"

tl_area tl_area_of_image(tl_ctx *ctx, const char *name, size_t rows, size_t columns)
{
    size_t count = rows * columns;
    int32_t *index = TL_NEW(ctx, int32_t, count);
    double *weights = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++) {
        index[i] = (int32_t)i;
        weights[i] = 1;
    }
    return (tl_area){
        .name = name, .index = index, .count = count, .weights = weights, .rows = rows, .columns = columns};
}
