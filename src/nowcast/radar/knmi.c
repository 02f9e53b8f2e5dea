#include "nowcast/radar/knmi.h"

#include "base/date.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_IMAGES = 1024, MAX_TEXT = 128 };

bool tl_knmi_formula(const char *text, double *gain, double *offset)
{
    char bare[MAX_TEXT] = ""; /* the text without its spaces */
    for (size_t n = 0; *text && n + 1 < sizeof bare; text++)
        if (*text != ' ')
            bare[n++] = *text;
    if (*text || strncasecmp(bare, "GEO=", 4) != 0)
        return false;

    /* The gain may be left out, and so may its star. */
    char *start = bare + 4, *end;
    *gain = strtod(start, &end);
    if (end == start)
        *gain = 1;
    else if (*end == '*')
        end++;
    if (strncasecmp(end, "PV", 2) != 0)
        return false;

    /* The offset may be left out, and a negative one may follow a plus, as in "PV+-32". */
    start = end + 2;
    if (*start && *start != '+' && *start != '-')
        return false;
    *offset = strtod(tl_after(start, "+-") ? start + 1 : start, &end);
    return !*end && isfinite(*gain) && isfinite(*offset);
}

bool tl_knmi_time(const char *text, int64_t *time)
{
    char plain[MAX_TEXT];
    snprintf(plain, sizeof plain, "%s", text);
    char *clock = strchr(plain, ';');
    if (clock) {
        *clock = ' ';
        clock[strcspn(clock, ".")] = '\0';
    }

    tl_period period = {0};
    bool parsed = tl_date_parse(plain, &period) && period.first == period.last;
    *time = period.first;
    return parsed;
}

/* The units stand in brackets, as in "ACCUMULATED_PRECIPITATION_[MM]". */
static bool read_units(tl_ctx *ctx, const char *parameter, tl_composite *c)
{
    const char *bracket = strchr(parameter, '['), *units = bracket ? bracket + 1 : "";
    c->units = tl_format(ctx, "%.*s", (int)strcspn(units, "]"), units);
    return (strncasecmp(units, "mm", 2) == 0 || strncasecmp(units, "dbz", 3) == 0) &&
           tl_composite_set_units(ctx, c, c->units);
}

/* Whether the option `variable` names an image: by its parameter, its group or the path of its data. */
static bool answers(const char *wanted, const char *image, const char *parameter)
{
    const char *slash = strchr(wanted, '/');
    size_t length = slash && tl_equal(slash, "/image_data") ? (size_t)(slash - wanted) : strlen(wanted);
    return strcasecmp(wanted, parameter) == 0 || tl_equal(wanted, "image_data") ||
           (length == strlen(image) && strncasecmp(wanted, image, length) == 0);
}

/* The name of the group with the precipitation. NULL if the file is foreign or unclear. */
static const char *choose_image(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options)
{
    const char *chosen = NULL, *all = "";
    int count = 0;
    for (int i = 1; i <= MAX_IMAGES; i++) {
        const char *image = tl_format(ctx, "image%d", i);
        if (!tl_hdf_has(file, image))
            break;

        const char *parameter = tl_hdf_text(ctx, file, image, "image_geo_parameter");
        all = tl_format(ctx, "%.600s%s%s (%.60s)", all, i > 1 ? ", " : "", image, parameter);
        if (read_units(ctx, parameter, c) &&
            (!options->variable || answers(options->variable, image, parameter))) {
            chosen = image;
            c->variable = parameter;
            count++;
        }
    }

    const char *setting = tl_radar_options_name(ctx, options, "variable");
    tl_check(ctx, count <= 1, "it has several images of precipitation; set %s to one of: %s", setting, all);
    if (chosen)
        return read_units(ctx, c->variable, c) && tl_ok(ctx) ? chosen : NULL;

    if (!*all)
        c->foreign = "it has no image; a polar volume must be made into a composite first";
    else if (options->variable)
        c->foreign = tl_format(ctx, "it has no precipitation named %s; set %s to one of: %s",
                               options->variable, setting, all);
    else
        c->foreign = tl_format(ctx, "none of its images is in mm, mm/h or dBZ: %s", all);
    return NULL;
}

static double geographic(tl_ctx *ctx, hid_t file, const char *name, size_t index)
{
    return tl_hdf_number(ctx, file, "geographic", name, index, NAN);
}

/* The unit of the sizes of pixels, in metres; or NaN. */
static double pixel_unit(tl_ctx *ctx, hid_t file)
{
    const char *units = tl_hdf_text(ctx, file, "geographic", "geo_dim_pixel");
    if (strcasecmp(units, "KM,KM") == 0)
        return 1000;
    return strcasecmp(units, "M,M") == 0 ? 1 : NAN;
}

static void read_grid(tl_ctx *ctx, tl_composite *c, hid_t file)
{
    /* The offsets count pixels from the projection's origin to the upper left corner. */
    double metres = pixel_unit(ctx, file);
    double width = geographic(ctx, file, "geo_pixel_size_x", 0) * metres;
    double height = geographic(ctx, file, "geo_pixel_size_y", 0) * metres;
    double left = geographic(ctx, file, "geo_column_offset", 0) * width;
    double top = geographic(ctx, file, "geo_row_offset", 0) * height;

    c->pixel_km = sqrt(fabs(width * height)) / 1000;
    tl_xy middle = {left + width * c->columns / 2, top - fabs(height) * c->rows / 2};
    tl_composite_set_axes(ctx, c, middle, (tl_xy){width, fabs(height)});

    const char *definition = tl_hdf_text(ctx, file, "geographic/map_projection", "projection_proj4_params");
    tl_composite_set_mapping(ctx, c, tl_proj_string_parse(ctx, definition));
    if (!c->projection)
        return;

    /* The second of the listed corners is the upper left one. Where it disagrees, no place can be trusted. */
    tl_lat_lon listed = {.longitude = geographic(ctx, file, "geo_product_corners", 2),
                         .latitude = geographic(ctx, file, "geo_product_corners", 3)};
    tl_xy corner = tl_projection_forward(c->projection, listed);
    if (hypot(corner.x - left, corner.y - top) > 2 * fabs(width))
        tl_composite_set_mapping(ctx, c,
                                 (tl_grid_mapping){.refusal = "its corners disagree with its projection"});
}

/* The time of the image with this number. Returns false if there is no such image, or it has no time. */
static bool valid_time(tl_ctx *ctx, hid_t file, long number, int64_t *time)
{
    const char *image = tl_format(ctx, "image%ld", number);
    return tl_hdf_has(file, image) &&
           tl_knmi_time(tl_hdf_text(ctx, file, image, "image_datetime_valid"), time);
}

/* In a product of many times, such as a forecast, each image has its own, and covers the
 * step between them. */
static void date_image(tl_ctx *ctx, tl_composite *c, hid_t file, const char *image)
{
    long number = strtol(image + strlen("image"), NULL, 10);
    int64_t own, other;
    if (!valid_time(ctx, file, number, &own))
        return;

    if (valid_time(ctx, file, number - 1, &other) && other < own)
        c->periods[0] = own - other;
    else if (valid_time(ctx, file, number + 1, &other) && other > own)
        c->periods[0] = other - own;
    else if (own != c->times[0])
        c->periods[0] = 0;
    c->times[0] = own;
}

/* KNMI's stored value for no echo is 0. */
static tl_calibration read_calibration(tl_ctx *ctx, hid_t file, const char *image)
{
    const char *group = tl_format(ctx, "%s/calibration", image);
    tl_calibration calibration = {
        .masks = {tl_hdf_number(ctx, file, group, "calibration_missing_data", 0, NAN),
                  tl_hdf_number(ctx, file, group, "calibration_out_of_image", 0, NAN)}};

    const char *formula = tl_hdf_text(ctx, file, group, "calibration_formulas");
    tl_check(ctx, tl_knmi_formula(formula, &calibration.gain, &calibration.offset),
             "its calibration is '%.100s', not a formula such as GEO=0.01*PV+0.0", formula);
    return calibration;
}

static void date_product(tl_ctx *ctx, tl_composite *c, hid_t file)
{
    const char *end = tl_hdf_text(ctx, file, "overview", "product_datetime_end");
    if (!tl_require(ctx, tl_knmi_time(end, c->times),
                    "its product_datetime_end is '%.100s', not a time such as 26-AUG-2010;04:00:00.000", end))
        return;

    int64_t start;
    if (tl_knmi_time(tl_hdf_text(ctx, file, "overview", "product_datetime_start"), &start))
        c->periods[0] = TL_MAX(c->times[0] - start, 0);
}

void tl_knmi_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options)
{
    c->format = "KNMI HDF5";
    const char *image = choose_image(ctx, c, file, options);
    if (!image)
        return;

    tl_composite_settle_units(ctx, c, options);
    tl_hdf_image(ctx, c, file, tl_format(ctx, "%s/image_data", image), read_calibration(ctx, file, image));
    date_product(ctx, c, file);
    if (!tl_ok(ctx))
        return;

    date_image(ctx, c, file, image);
    read_grid(ctx, c, file);
}
