#include "catalog/grids/icon_lattice.h"

#include "base/text.h"

const char *tl_icon_uuid(tl_ctx *ctx, const char *text)
{
    enum { DIGITS = 32 };
    char digits[DIGITS + 2] = "";
    size_t count = 0;
    for (const char *c = tl_lower(ctx, text); *c && count <= DIGITS; c++)
        if (strchr("0123456789abcdef", *c))
            digits[count++] = *c;
    if (count != DIGITS || strspn(digits, (char[]){digits[0], '\0'}) == DIGITS)
        return NULL;
    return tl_format(ctx, "%.8s-%.4s-%.4s-%.4s-%s", digits, digits + 8, digits + 12, digits + 16,
                     digits + 20);
}

tl_lattice tl_icon_lattice(tl_ctx *ctx, const char *uuid, long number, size_t count)
{
    tl_lattice lattice = {.count = count, .uuid = tl_icon_uuid(ctx, uuid)};
    if (!lattice.uuid) {
        lattice.problem =
            "its grid is unstructured, and has no uuidOfHGrid by which to find its places; set that "
            "to the UUID of its grid file, or interpolate it to a regular grid";
        return lattice;
    }

    const char *usual_name = number > 0 ? tl_format(ctx, ", usually icon_grid_%04ld_*.nc,", number) : "";
    lattice.problem =
        tl_format(ctx,
                  "its %zu points lie on the unstructured grid %s, whose places are in a second file; "
                  "put the grid file%s or the fields CLAT and CLON in one folder with the data, or "
                  "name them in the environment variable " TL_GRID_PATH,
                  count, lattice.uuid, usual_name);
    return lattice;
}
