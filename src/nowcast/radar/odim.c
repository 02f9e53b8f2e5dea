#include "nowcast/radar/odim.h"

#include "base/date.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_GROUPS = 64 };

/* In the order of preference. */
static const struct {
    const char *name, *units;
} quantities[] = {{"RATE", "mm/h"}, {"ACRR", "mm"}, {"DBZH", "dBZ"}, {"DBZ", "dBZ"},
                  {"DBZV", "dBZ"},  {"TH", "dBZ"},  {"TV", "dBZ"}};

/* One array of data. An attribute may stand at any level above it, in a group named what, where or how. */
typedef struct {
    hid_t file;
    const char *levels[3]; /* such as "/dataset1/data1", "/dataset1" and "" */
} layer;

/* The path of the most local group of this name that has the attribute, or else of that at the root. */
static const char *holder(tl_ctx *ctx, const layer *l, const char *group, const char *name)
{
    const char *path = NULL;
    for (size_t i = 0; i < TL_COUNT(l->levels); i++) {
        path = tl_format(ctx, "%s/%s", l->levels[i], group);
        if (tl_hdf_has_attribute(l->file, path, name))
            break;
    }
    return path;
}

static const char *text(tl_ctx *ctx, const layer *l, const char *group, const char *name)
{
    const char *found = tl_hdf_text(ctx, l->file, holder(ctx, l, group, name), name);

    /* DMI gives the quantity in the group of the data itself. */
    return *found || !tl_equal(name, "quantity") ? found : tl_hdf_text(ctx, l->file, l->levels[0], name);
}

static double number(tl_ctx *ctx, const layer *l, const char *group, const char *name, double otherwise)
{
    return tl_hdf_number(ctx, l->file, holder(ctx, l, group, name), name, 0, otherwise);
}

/* Its index in the table, or the count if it is not there. */
static size_t rank_of(const char *quantity)
{
    size_t q = 0;
    while (q < TL_COUNT(quantities) && strcasecmp(quantity, quantities[q].name) != 0)
        q++;
    return q;
}

/* Whether the option `variable`, which may be NULL, allows a layer: by its quantity or by its path. */
static bool answers(const char *wanted, const layer *l, const char *quantity)
{
    return !wanted || strcasecmp(wanted, quantity) == 0 ||
           strcasecmp(wanted + (*wanted == '/'), l->levels[0] + 1) == 0;
}

typedef struct {
    layer best;
    size_t rank;     /* of its quantity */
    size_t n_tied;   /* the layers that have this quantity; 0 if none is of use */
    const char *all; /* a list of all layers, for messages */
} ranking;

static ranking rank_layers(tl_ctx *ctx, hid_t file, const char *wanted)
{
    ranking r = {.rank = TL_COUNT(quantities), .all = ""};
    for (int set = 1; set <= MAX_GROUPS && tl_hdf_has(file, tl_format(ctx, "dataset%d", set)); set++) {
        for (int data = 1; data <= MAX_GROUPS; data++) {
            layer l = {.file = file,
                       .levels = {tl_format(ctx, "/dataset%d/data%d", set, data),
                                  tl_format(ctx, "/dataset%d", set), ""}};
            if (!tl_hdf_has(file, l.levels[0]))
                break;
            const char *quantity = text(ctx, &l, "what", "quantity");
            r.all =
                tl_format(ctx, "%.600s%s%.20s (%s)", r.all, *r.all ? ", " : "", quantity, l.levels[0] + 1);

            size_t rank = rank_of(quantity);
            if (rank == TL_COUNT(quantities) || rank > r.rank || !answers(wanted, &l, quantity))
                continue;
            r.n_tied = rank < r.rank ? 1 : r.n_tied + 1;
            r.rank = rank;
            r.best = l;
        }
    }
    return r;
}

/* Also sets the composite's quantity. Returns false if the file is foreign or unclear. */
static bool choose_layer(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options,
                         layer *chosen)
{
    const char *wanted = options->variable, *setting = tl_radar_options_name(ctx, options, "variable");
    ranking r = rank_layers(ctx, file, wanted);
    if (r.n_tied == 0) {
        c->foreign = wanted ? tl_format(ctx, "it has no precipitation named %s; set %s to one of: %s", wanted,
                                        setting, r.all)
                            : tl_format(ctx, "it has none of RATE, ACRR, DBZH and TH, only: %s", r.all);
        return false;
    }

    *chosen = r.best;
    c->variable = quantities[r.rank].name;
    c->units = quantities[r.rank].units;

    return tl_require(ctx, r.n_tied == 1, "it has %s %zu times; set %s to one of the groups: %s", c->variable,
                      r.n_tied, setting, r.all);
}

/* `which` is "start", "end", or "" for the nominal time. Returns false if the file does not give it. */
static bool read_time(tl_ctx *ctx, const layer *l, const char *which, int64_t *time)
{
    const char *day = text(ctx, l, "what", tl_format(ctx, "%sdate", which));
    const char *clock = text(ctx, l, "what", tl_format(ctx, "%stime", which));
    tl_period period = {0};
    bool parsed = strlen(clock) >= 4 && tl_date_parse(tl_format(ctx, "%sT%s", day, clock), &period);
    *time = period.first;
    return parsed;
}

/* The nominal time of an accumulation is its start for some producers, and its end for others. */
static void read_times(tl_ctx *ctx, tl_composite *c, const layer *l)
{
    if (!tl_require(ctx, read_time(ctx, l, "", c->times),
                    "/what has no date and time such as 20240301 and 061500"))
        return;

    int64_t start, end;
    if (c->measure != TL_AMOUNT || !read_time(ctx, l, "start", &start) || !read_time(ctx, l, "end", &end) ||
        end <= start)
        return;

    /* The period is rounded to half minutes. A nominal time that is not near its end gives way to that. */
    c->periods[0] = (end - start + 15) / 30 * 30;
    if (llabs(end - c->times[0]) * 4 > c->periods[0])
        c->times[0] = end;
}

/* `name` is "LL" for the lower left corner, "UR" for the upper right one, and so on. */
static tl_xy read_corner(tl_ctx *ctx, const tl_composite *c, const layer *l, const char *name)
{
    tl_lat_lon place = {.latitude = number(ctx, l, "where", tl_format(ctx, "%s_lat", name), NAN),
                        .longitude = number(ctx, l, "where", tl_format(ctx, "%s_lon", name), NAN)};
    return tl_projection_forward(c->projection, place);
}

static void read_grid(tl_ctx *ctx, tl_composite *c, const layer *l)
{
    tl_xy size = {number(ctx, l, "where", "xscale", NAN), number(ctx, l, "where", "yscale", NAN)};
    c->pixel_km = sqrt(size.x * size.y) / 1000;
    tl_composite_set_mapping(ctx, c, tl_proj_string_parse(ctx, text(ctx, l, "where", "projdef")));
    if (!c->projection)
        return;

    /* Some producers give the outer corners, as the standard asks, and others the centres of the corner
     * pixels. The middle is the same. */
    tl_xy lower = read_corner(ctx, c, l, "LL"), upper = read_corner(ctx, c, l, "UR");
    tl_xy middle = {(lower.x + upper.x) / 2, (lower.y + upper.y) / 2};
    tl_xy extent = {upper.x - lower.x, upper.y - lower.y};

    /* Sizes that do not fill the extent are lengths on the ground, and not on the map. */
    bool fills = fabs(extent.x / size.x - c->columns) < 2 && fabs(extent.y / size.y - c->rows) < 2;
    if (!fills)
        size = (tl_xy){extent.x / c->columns, extent.y / c->rows};

    /* Then only the other two corners can confirm the projection. */
    tl_xy left = read_corner(ctx, c, l, "UL"), right = read_corner(ctx, c, l, "LR");
    double shift =
        fmax(hypot(left.x - lower.x, left.y - upper.y), hypot(right.x - upper.x, right.y - lower.y));
    if (!fills && shift > 2 * hypot(size.x, size.y) + hypot(extent.x, extent.y) / 100) {
        tl_composite_set_mapping(ctx, c,
                                 (tl_grid_mapping){.refusal = "its corners disagree with its projection"});
        return;
    }

    c->angular = tl_projection_is_angular(c->projection);
    tl_composite_set_axes(ctx, c, middle, size);
    tl_composite_measure_pixel(c);
}

void tl_odim_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options)
{
    c->format = "ODIM HDF5";
    const char *object = tl_hdf_text(ctx, file, "what", "object");
    if (!tl_among(tl_lower(ctx, object), "comp image cvol")) {
        c->foreign =
            tl_format(ctx,
                      "its ODIM object is %.20s, not COMP or IMAGE; a polar volume or scan must be made "
                      "into a composite first",
                      object);
        return;
    }

    layer l;
    if (!choose_layer(ctx, c, file, options, &l))
        return;

    tl_composite_settle_units(ctx, c, options);
    tl_calibration calibration = {.gain = number(ctx, &l, "what", "gain", 1),
                                  .offset = number(ctx, &l, "what", "offset", 0),
                                  .masks = {number(ctx, &l, "what", "nodata", NAN), NAN},
                                  .no_echo = number(ctx, &l, "what", "undetect", NAN)};
    tl_hdf_image(ctx, c, file, tl_format(ctx, "%s/data", l.levels[0]), calibration);
    if (c->measure == TL_DECIBELS) {
        c->zr_a = number(ctx, &l, "how", "zr_a", NAN);
        c->zr_b = number(ctx, &l, "how", "zr_b", NAN);
    }

    read_times(ctx, c, &l);
    if (tl_ok(ctx))
        read_grid(ctx, c, &l);
}
