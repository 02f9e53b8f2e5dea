#include "nowcast/prediff/pattern.h"

#include "base/text.h"

#include <stdlib.h>

/* Whether the name has the form, in which each # stands for a number from 1 to 9999. Sets those numbers. */
static bool matches(const char *name, const char *form, int *numbers)
{
    for (; *form; form++) {
        if (*form != '#') {
            if (*name != *form)
                return false;
            name++;
            continue;
        }

        size_t digits = strspn(name, "0123456789");
        if (digits < 1 || digits > 4 || *name == '0')
            return false;
        *numbers++ = (int)strtol(name, NULL, 10);
        name += digits;
    }
    return *name == '\0';
}

static tl_cuboids *add(tl_pattern *pattern, int frames, int height, int width)
{
    tl_cuboids *c = &pattern->layers[pattern->count++];
    *c = (tl_cuboids){.size = {frames, height, width}};
    return c;
}

tl_pattern tl_pattern_named(const char *name, int frames, int side)
{
    tl_pattern p = {0};
    int n[2] = {0};
    bool local_global = matches(name, "spatial_lg_#", n);
    if (tl_equal(name, "full")) {
        add(&p, frames, side, side);
    } else if (tl_equal(name, "axial")) {
        add(&p, frames, 1, 1);
        add(&p, 1, side, 1);
        add(&p, 1, 1, side);
    } else if (tl_equal(name, "divided_st") || (local_global && n[0] >= side)) {
        add(&p, frames, 1, 1);
        add(&p, 1, side, side);
    } else if (local_global) {
        add(&p, frames, 1, 1);
        add(&p, 1, n[0], n[0]);
        add(&p, 1, n[0], n[0])->dilated = true;
    } else if (matches(name, "video_swin_#x#", n)) {
        int length = TL_MIN(n[0], frames), width = TL_MIN(n[1], side);
        add(&p, length, width, width);
        int *shift = add(&p, length, width, width)->shift;
        shift[0] = length < frames ? length / 2 : 0;
        shift[1] = shift[2] = width < side ? width / 2 : 0;
    } else if (matches(name, "axial_space_dilate_#", n)) {
        int part = n[0] > 0 && n[0] < side ? side / n[0] : 1;
        add(&p, frames, 1, 1);
        add(&p, 1, part, 1)->dilated = true;
        add(&p, 1, part, 1);
        add(&p, 1, 1, part)->dilated = true;
        add(&p, 1, 1, part);
    }

    for (int i = 0; i < p.count; i++)
        memcpy(p.layers[i].volume, (int[]){frames, side, side}, sizeof p.layers[i].volume);
    return p;
}
