/* Composites and images in OPERA's ODIM_H5, versions 2.0 to 2.4. Declared in composite.h. */
#include "base/text.h"
#include "nowcast/radar/hdf.h"
#include "nowcast/radar/map.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_GROUPS = 64 };

/* In the order of preference. */
static const struct {
    const char *name, *units;
    tl_measure measure;
} quantities[] = {{"RATE", "mm/h", TL_ECHO_ITSELF}, {"ACRR", "mm", TL_AMOUNT},
                  {"DBZH", "dBZ", TL_DECIBELS},     {"DBZ", "dBZ", TL_DECIBELS},
                  {"DBZV", "dBZ", TL_DECIBELS},     {"TH", "dBZ", TL_DECIBELS},
                  {"TV", "dBZ", TL_DECIBELS}};

typedef struct {
    hid_t file;
    const char *levels[3]; /* "/dataset1/data1", "/dataset1" and "" */
} layer;

/* The most local what, where or how that has the attribute. */
static const char *holder(tl_ctx *ctx, const layer *l, const char *group, const char *name)
{
    const char *path = NULL;
    for (size_t i = 0; i < TL_COUNT(l->levels) && !(path && tl_hdf_has_attribute(l->file, path, name)); i++)
        path = tl_format(ctx, "%s/%s", l->levels[i], group);
    return path;
}

static const char *text(tl_ctx *ctx, const layer *l, const char *group, const char *name)
{
    return tl_hdf_text(ctx, l->file, holder(ctx, l, group, name), name);
}

static double number(tl_ctx *ctx, const layer *l, const char *group, const char *name, double otherwise)
{
    return tl_hdf_number(ctx, l->file, holder(ctx, l, group, name), name, 0, otherwise);
}

static size_t rank_of(const char *quantity)
{
    size_t q = 0;
    while (q < TL_COUNT(quantities) && strcasecmp(quantity, quantities[q].name) != 0)
        q++;
    return q;
}

static bool choose_layer(tl_ctx *ctx, tl_composite *c, layer *chosen, const tl_radar_options *options)
{
    const char *all = "", *wanted = options->variable, *setting = tl_radar_setting(ctx, options, "variable");
    size_t best = TL_COUNT(quantities), count = 0;
    hid_t file = chosen->file;
    for (int set = 1; set <= MAX_GROUPS && tl_hdf_has(file, tl_format(ctx, "dataset%d", set)); set++) {
        for (int data = 1; data <= MAX_GROUPS; data++) {
            layer l = {
                file,
                {tl_format(ctx, "/dataset%d/data%d", set, data), tl_format(ctx, "/dataset%d", set), ""}};
            if (!tl_hdf_has(file, l.levels[0]))
                break;
            const char *quantity = text(ctx, &l, "what", "quantity");
            size_t q = rank_of(quantity);
            all = tl_format(ctx, "%.600s%s%.20s (%s)", all, *all ? ", " : "", quantity, l.levels[0] + 1);
            if (q == TL_COUNT(quantities) || q > best ||
                (wanted && strcasecmp(wanted, quantity) != 0 &&
                 strcasecmp(wanted + (*wanted == '/'), l.levels[0] + 1) != 0))
                continue;
            count = q < best ? 1 : count + 1;
            best = q;
            *chosen = l;
        }
    }
    if (count == 0) {
        c->foreign = wanted ? tl_format(ctx, "it has no precipitation named %s; set %s to one of: %s", wanted,
                                        setting, all)
                            : tl_format(ctx, "it has none of RATE, ACRR, DBZH and TH, only: %s", all);
        return false;
    }
    c->variable = quantities[best].name;
    c->units = quantities[best].units;
    c->measure = quantities[best].measure;
    return tl_require(ctx, count == 1, "it has %s %zu times; set %s to one of the groups: %s", c->variable,
                      count, setting, all);
}

/* `which` is "", "start" or "end". */
static bool read_time(tl_ctx *ctx, const layer *l, const char *which, int64_t *time)
{
    const char *day = text(ctx, l, "what", tl_format(ctx, "%sdate", which)),
               *clock = text(ctx, l, "what", tl_format(ctx, "%stime", which));
    tl_period period = {0};
    bool parsed = strlen(clock) >= 4 && tl_date_parse(tl_format(ctx, "%sT%s", day, clock), &period);
    *time = period.first;
    return parsed;
}

/* The nominal time of an accumulation is its start for some producers, and its end for others. */
static void read_times(tl_ctx *ctx, tl_composite *c, const layer *l)
{
    int64_t start, end;
    if (!tl_require(ctx, read_time(ctx, l, "", c->times),
                    "/what has no date and time such as 20240301 and 061500"))
        return;
    if (c->measure != TL_AMOUNT || !read_time(ctx, l, "start", &start) || !read_time(ctx, l, "end", &end) ||
        end <= start)
        return;
    c->periods[0] = (end - start + 15) / 30 * 30;
    if (llabs(end - c->times[0]) * 4 > c->periods[0])
        c->times[0] = end;
}

/* Some producers give the outer corners, as the standard asks, and others the centres of the corner pixels.
 * The middle is the same. */
static void read_grid(tl_ctx *ctx, tl_composite *c, const layer *l)
{
    double width = number(ctx, l, "where", "xscale", NAN), height = number(ctx, l, "where", "yscale", NAN),
           x[2], y[2];
    tl_map_projection map;
    c->mapping = tl_proj_mapping(ctx, text(ctx, l, "where", "projdef"));
    c->pixel_km = sqrt(width * height) / 1000;
    if (!tl_map_new(c->mapping, &map))
        return;
    for (int i = 0; i < 2; i++)
        tl_map_project(&map, number(ctx, l, "where", i ? "UR_lat" : "LL_lat", NAN),
                       number(ctx, l, "where", i ? "UR_lon" : "LL_lon", NAN), &x[i], &y[i]);
    c->angular = map.kind == TL_GEOGRAPHIC;
    bool fits = fabs((x[1] - x[0]) / width - c->columns) < 2 && fabs((y[1] - y[0]) / height - c->rows) < 2;
    /* Otherwise the scales are lengths on the ground, not on the map. */
    tl_composite_axes(ctx, c, (x[0] + x[1]) / 2, (y[0] + y[1]) / 2, fits ? width : (x[1] - x[0]) / c->columns,
                      fits ? height : (y[1] - y[0]) / c->rows);
    if (c->angular || map.kind == TL_MERCATOR)
        c->pixel_km = tl_ground_pixel_km(c);
}

void tl_odim_open(tl_ctx *ctx, tl_composite *c, int64_t file, const tl_radar_options *options)
{
    c->format = "ODIM HDF5";
    const char *object = tl_hdf_text(ctx, file, "what", "object");
    layer l = {.file = file};
    if (strcasecmp(object, "COMP") != 0 && strcasecmp(object, "IMAGE") != 0 &&
        strcasecmp(object, "CVOL") != 0)
        c->foreign =
            tl_format(ctx,
                      "its ODIM object is %.20s, not COMP or IMAGE; a polar volume or scan must be made "
                      "into a composite first",
                      object);
    if (c->foreign || !choose_layer(ctx, c, &l, options))
        return;
    tl_hdf_image(ctx, c, file, tl_format(ctx, "%s/data", l.levels[0]),
                 (tl_calibration){number(ctx, &l, "what", "gain", 1),
                                  number(ctx, &l, "what", "offset", 0),
                                  {number(ctx, &l, "what", "nodata", NAN), NAN},
                                  number(ctx, &l, "what", "undetect", NAN)});
    read_times(ctx, c, &l);
    if (c->measure == TL_DECIBELS) {
        c->zr_a = number(ctx, &l, "how", "zr_a", NAN);
        c->zr_b = number(ctx, &l, "how", "zr_b", NAN);
    }
    if (tl_ok(ctx))
        read_grid(ctx, c, &l);
}
