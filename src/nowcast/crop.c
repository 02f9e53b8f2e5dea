#include "nowcast/crop.h"

#include <math.h>

void tl_crop_cut(const tl_nowcast_domain *domain, const float *frame, tl_crop crop, float *out)
{
    bool swapped = crop.symmetry & TL_SWAP_AXES;
    for (int i = 0; i < crop.side; i++) {
        for (int j = 0; j < crop.side; j++) {
            int down = swapped ? j : i, across = swapped ? i : j;
            if (crop.symmetry & TL_MIRROR_ROWS)
                down = crop.side - 1 - down;
            if (crop.symmetry & TL_MIRROR_COLUMNS)
                across = crop.side - 1 - across;

            int row = crop.row + down, column = crop.column + across;
            bool inside = frame && row < domain->rows && column < domain->columns;
            *out++ = inside ? frame[(size_t)row * (size_t)domain->columns + (size_t)column] : NAN;
        }
    }
}

double tl_crop_mean(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += isnan(values[i]) ? 0 : values[i];
    return sum / (double)count;
}

void tl_crop_to_levels(const tl_nowcast_domain *domain, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = tl_level_of(domain->radar->echo, values[i]);
}
