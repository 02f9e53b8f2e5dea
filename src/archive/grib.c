/* The fields of a GRIB file, by ecCodes. Declared in scan.h. */
#include "archive/projection.h"
#include "archive/scan.h"
#include "base/date.h"
#include "base/text.h"

#include <eccodes.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The key uvRelativeToGrid is that bit, but polar stereographic grids do not have it. */
enum { MAX_PARTS = 256, ALONG_GRID = 8 };

static void ignore_log(const codes_context *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

/* ecCodes cannot go on after one, and would abort. */
static void exit_on_assertion(const char *message)
{
    fprintf(stderr, "tlkit: a GRIB file is damaged, or of a kind that ecCodes cannot read (%s)\n", message);
    _Exit(TL_FAILED);
}

static void set_up(void)
{
    codes_context_set_logging_proc(codes_context_get_default(), ignore_log);
    codes_set_codes_assertion_failed_proc(exit_on_assertion);
}

static void check(tl_ctx *ctx, int status)
{
    tl_check(ctx, status == 0, "ecCodes: %s; copy the file again if it is truncated or damaged",
             codes_get_error_message(status));
}

static long whole(const codes_handle *h, const char *key, long otherwise)
{
    long value;
    return codes_get_long(h, key, &value) == 0 && value != CODES_MISSING_LONG ? value : otherwise;
}

static double real(const codes_handle *h, const char *key, double otherwise)
{
    double value;
    return codes_get_double(h, key, &value) == 0 && value != CODES_MISSING_DOUBLE ? value : otherwise;
}

/* "" if it is unknown. */
static const char *text(tl_ctx *ctx, const codes_handle *h, const char *key)
{
    char value[256];
    size_t size = sizeof value;
    return codes_get_string(h, key, value, &size) == 0 && !tl_among(value, "unknown ~")
               ? tl_format(ctx, "%s", value)
               : "";
}

typedef struct {
    void *start;
    size_t size;
} mapping;

static void unmap(void *object)
{
    munmap(((mapping *)object)->start, ((mapping *)object)->size);
}

static void delete_handle(void *handle)
{
    codes_handle_delete(handle);
}

/* Mapped, so that indexing reads only the pages with headers. The length in a large message of GRIB 1 is
 * rounded, so ecCodes finds where that one ends. */
static const unsigned char *map_message(tl_ctx *ctx, FILE *stream, int64_t offset, size_t *size)
{
    unsigned char head[16] = {0};
    struct stat status = {0};
    bool read = fstat(fileno(stream), &status) == 0 &&
                pread(fileno(stream), head, sizeof head, offset) == sizeof head;
    *size = 0;
    for (int i = head[7] == 1 ? 4 : 8; i < (head[7] == 1 ? 7 : 16); i++)
        *size = *size << 8 | head[i];
    if (read && head[7] == 1 && head[4] >= 128) {
        int error = 0;
        off_t found = 0;
        void *message = fseeko(stream, offset, SEEK_SET) == 0
                            ? wmo_read_grib_from_file_malloc(stream, 0, size, &found, &error)
                            : NULL;
        check(ctx, message ? error : CODES_IO_PROBLEM);
        return tl_own(ctx, message, free);
    }
    if (!tl_require(ctx, read && *size >= sizeof head && *size <= (size_t)(status.st_size - offset),
                    "it is truncated; copy it again"))
        return NULL;
    size_t before = (size_t)(offset % sysconf(_SC_PAGESIZE));
    mapping *m = TL_NEW(ctx, mapping, 1);
    *m = (mapping){mmap(NULL, before + *size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(stream),
                        offset - (off_t)before),
                   before + *size};
    if (!tl_require(ctx, m->start != MAP_FAILED, "cannot read it: %s", strerror(errno)))
        return NULL;
    tl_own(ctx, m, unmap);
    return (const unsigned char *)m->start + before;
}

/* NULL past the last part. */
static codes_handle *open_part(tl_ctx *ctx, const unsigned char *message, size_t size, int part)
{
    message = tl_ok(ctx) ? tl_grib_part(ctx, message, &size, part) : NULL;
    codes_handle *h =
        message ? tl_own(ctx, codes_handle_new_from_message(NULL, message, size), delete_handle) : NULL;
    check(ctx, h || (!message && part > 0) ? 0 : CODES_DECODING_ERROR);
    return h;
}

/* ecCodes takes the first point of these maps for the south-western corner, whichever way the scan goes. */
static void place_on_cone(const codes_handle *h, bool polar, size_t ni, tl_lattice *lattice)
{
    bool oblate = whole(h, "earthIsOblate", 0);
    double major = real(h, oblate ? "earthMajorAxisInMetres" : "radius", NAN),
           minor = oblate ? real(h, "earthMinorAxisInMetres", NAN) : major,
           pole = whole(h, "southPoleOnProjectionPlane", 0) ? -90 : 90, x, y;
    double parallels[] = {polar ? pole : real(h, "Latin1InDegrees", NAN),
                          polar ? pole : real(h, "Latin2InDegrees", NAN)};
    tl_cone cone = tl_cone_new(major, minor, parallels,
                               real(h, polar ? "orientationOfTheGridInDegrees" : "LoVInDegrees", NAN),
                               polar ? real(h, "LaDInDegrees", NAN) : NAN);
    tl_cone_project(&cone, real(h, "latitudeOfFirstGridPointInDegrees", NAN),
                    real(h, "longitudeOfFirstGridPointInDegrees", NAN), &x, &y);
    double dx = real(h, "DxInMetres", NAN) * (lattice->x_falls ? -1 : 1),
           dy = real(h, "DyInMetres", NAN) * (whole(h, "jScansPositively", 1) ? 1 : -1);
    for (size_t i = 0; i < lattice->count; i++) {
        size_t row = i / ni;
        tl_cone_place(&cone, x + dx * (double)(i % ni), y + dy * (double)row, &lattice->latitudes[i],
                      &lattice->longitudes[i]);
    }
}

/* As if i were the faster axis, and all rows ran the same way. */
static bool place_points(tl_ctx *ctx, const codes_handle *h, const char *type, size_t ni, tl_lattice *lattice)
{
    bool usual_scan = !lattice->x_falls && whole(h, "jScansPositively", 1);
    if (!usual_scan && ni > 0 && tl_among(type, "lambert polar_stereographic")) {
        place_on_cone(h, *type == 'p', ni, lattice);
        return true;
    }
    if (!usual_scan && !strstr(type, "_ll") && !strstr(type, "_gg") && ni > 0)
        return false;
    codes_handle *plain = tl_own(ctx, codes_handle_clone(h), delete_handle);
    static const char *const flags[] = {"jPointsAreConsecutive", "alternativeRowScanning"};
    for (size_t i = 0; plain && i < TL_COUNT(flags); i++)
        if (whole(plain, flags[i], 0))
            check(ctx, codes_set_long(plain, flags[i], 0));
    size_t n_latitudes = lattice->count, n_longitudes = lattice->count;
    return plain && codes_get_double_array(plain, "latitudes", lattice->latitudes, &n_latitudes) == 0 &&
           codes_get_double_array(plain, "longitudes", lattice->longitudes, &n_longitudes) == 0 &&
           n_latitudes == lattice->count && n_longitudes == lattice->count;
}

static double *transposed(tl_ctx *ctx, const double *values, size_t rows, size_t columns)
{
    double *result = TL_NEW(ctx, double, rows * columns);
    for (size_t i = 0; i < rows * columns; i++)
        result[i % columns * rows + i / columns] = values[i];
    return result;
}

static tl_lattice read_lattice(tl_ctx *ctx, const codes_handle *h)
{
    size_t count = 0, ni = (size_t)whole(h, "Ni", 0), nj = (size_t)whole(h, "Nj", 0);
    check(ctx, codes_get_size(h, "values", &count));
    if (!tl_require(ctx, count > 0 && count <= TL_MAX_LENGTH, "a field has %zu points, outside 1 to %d",
                    count, TL_MAX_LENGTH))
        return (tl_lattice){0};
    const char *type = text(ctx, h, "gridType");
    ni = ni > 1 && nj > 1 && ni * nj == count ? ni : 0;
    tl_lattice lattice = {count,
                          ni ? nj : 0,
                          ni,
                          TL_NEW(ctx, double, count),
                          TL_NEW(ctx, double, count),
                          .x_is_slow = ni && whole(h, "jPointsAreConsecutive", 0),
                          .x_falls = whole(h, "iScansNegatively", 0)};
    bool placed = place_points(ctx, h, type, ni, &lattice);
    for (size_t i = 0; placed && i < count; i++)
        placed = fabs(lattice.latitudes[i]) <= 90.0001 && fabs(lattice.longitudes[i]) <= 720;
    if (!placed)
        return (tl_lattice){
            count,
            .problem = tl_format(ctx,
                                 "ecCodes cannot place the points of its grid, of type '%s'; interpolate it "
                                 "to a regular, Gaussian, Lambert or rotated one",
                                 type)};
    if (lattice.x_is_slow)
        lattice = (tl_lattice){count,
                               ni,
                               nj,
                               transposed(ctx, lattice.latitudes, nj, ni),
                               transposed(ctx, lattice.longitudes, nj, ni),
                               NULL,
                               true,
                               lattice.x_falls};
    return lattice;
}

static int find_lattice(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    /* No name of a series starts with a slash. */
    const char *key =
        tl_format(ctx, "/%s %ld", text(ctx, h, "md5GridSection"), whole(h, "gridDefinition", 0));
    const json_t *known = json_object_get(catalog->keys, key);
    if (known)
        return (int)json_integer_value(known);
    tl_lattice lattice = read_lattice(ctx, h);
    int index = tl_add_lattice(ctx, catalog, &lattice);
    json_object_set_new(catalog->keys, key, json_integer(index));
    return index;
}

static tl_level read_level(tl_ctx *ctx, const codes_handle *h)
{
    const char *type = text(ctx, h, "typeOfLevel");
    double level = real(h, "level", 0), top = real(h, "topLevel", level),
           bottom = real(h, "bottomLevel", level);
    if (tl_among(type, "isobaricInhPa isobaricInPa"))
        return (tl_level){TL_PRESSURE_LEVEL, tl_equal(type, "isobaricInPa") ? level / 100 : level, NULL};
    if (tl_among(type, "hybrid heightAboveGround") && level > 0)
        return (tl_level){tl_equal(type, "hybrid") ? TL_MODEL_LEVEL : TL_HEIGHT_LEVEL, level, NULL};
    if (tl_among(type, "surface meanSea heightAboveGround"))
        return (tl_level){0};
    bool old = whole(h, "edition", 2) == 1;
    const char *label =
        *type ? type
              : tl_format(ctx, "level%ld",
                          whole(h, old ? "indicatorOfTypeOfLevel" : "typeOfFirstFixedSurface", 0));
    /* Depths of a few centimetres round to the same level. */
    double scaled = old ? NAN
                        : real(h, "scaledValueOfFirstFixedSurface", NAN) /
                              pow(10, real(h, "scaleFactorOfFirstFixedSurface", 0));
    if (scaled != floor(scaled) && scaled > 0 && scaled < 10)
        label = tl_format(ctx, "%s%g", label, scaled);
    else if (top != bottom)
        label = tl_format(ctx, "%s%g-%g", label, top, bottom);
    else if (level != 0)
        label = tl_format(ctx, "%s%g", label, level);
    return (tl_level){TL_OTHER_LEVEL, 0, label};
}

static tl_identity read_identity(tl_ctx *ctx, const codes_handle *h)
{
    static const char *const step_types[] = {"accum", "avg", "max", "min"};
    const char *name = text(ctx, h, "shortName"), *step_type = text(ctx, h, "stepType"),
               *type = text(ctx, h, "typeOfLevel");
    if (!*name && whole(h, "edition", 2) == 1)
        name =
            tl_format(ctx, "param%ld.%ld", whole(h, "indicatorOfParameter", 0), whole(h, "table2Version", 0));
    else if (!*name)
        name = tl_format(ctx, "param%ld.%ld.%ld", whole(h, "discipline", 0), whole(h, "parameterCategory", 0),
                         whole(h, "parameterNumber", 0));
    tl_identity q = {name,
                     text(ctx, h, "units"),
                     {name, text(ctx, h, "cfVarName")},
                     read_level(ctx, h),
                     .processed = !tl_equal(step_type, "instant")};
    while (q.processed && q.process < TL_OTHER_PROCESS && !tl_equal(step_type, step_types[q.process]))
        q.process++;
    /* GRIB 1 has no code for an extreme. */
    if (q.processed && (tl_after(name, "mx2t") || tl_after(name, "10fg") || tl_after(name, "mn2t")))
        q.process = name[1] == 'n' ? TL_MINIMUM : TL_MAXIMUM;
    bool pressure = tl_equal(name, "pres") && q.level.kind == TL_SINGLE_LEVEL;
    if (tl_equal(name, "prmsl") || pressure)
        q.parameter = !pressure || tl_equal(type, "meanSea") ? "msl" : "sp";
    if (tl_equal(name, "acpcp"))
        q.parameter = "cp";
    return q;
}

/* TL_TIMELESS if it is no date. */
static int64_t read_time(tl_ctx *ctx, const codes_handle *h, const char *date, const char *time)
{
    tl_period period;
    long day = whole(h, date, 0);
    bool valid = day >= 10000101 && day < 30000101 &&
                 tl_date_parse(tl_format(ctx, "%ld%04ld", day, whole(h, time, 0)), &period);
    return valid ? period.first : TL_TIMELESS;
}

static void add_field(tl_ctx *ctx, tl_catalog *catalog, int input, const codes_handle *h, tl_listing record)
{
    tl_identity q = read_identity(ctx, h);
    int64_t start = read_time(ctx, h, "dataDate", "dataTime");
    record.time = start == TL_TIMELESS ? start : read_time(ctx, h, "validityDate", "validityTime");
    if (record.time > start && record.time - start < INT32_MAX)
        record.lead = (int32_t)(record.time - start);
    /* The steps are in one unit, whichever that is. */
    double first = real(h, "startStep", 0), last = real(h, "endStep", 0);
    if (q.processed && first >= 0 && last > first)
        record.span = (int32_t)lround(record.lead * (last - first) / last);
    /* ECMWF's GRIB 1 gives sums since the start as instants. */
    if (!q.processed && tl_is_accumulation(q.parameter) && tl_equal(text(ctx, h, "centre"), "ecmf")) {
        q.processed = true;
        record.span = record.lead;
    }
    record.member = (uint16_t)whole(h, "number", 0);
    record.rank = tl_equal(text(ctx, h, "expver"), "0005") ? 5 : 0;
    int series = tl_add_series(ctx, catalog, &q);
    bool upright = tl_among(text(ctx, h, "gridType"), "regular_ll regular_gg reduced_ll reduced_gg mercator");
    tl_origin origin = {input, find_lattice(ctx, catalog, h),
                        .along_grid = !upright && (whole(h, "resolutionAndComponentFlags", 0) & ALONG_GRID)};
    record.origin = tl_add_origin(ctx, catalog, origin, series, q.units);
    tl_add_record(ctx, catalog, series, record);
}

void tl_grib_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_opened file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    off_t *offsets = NULL;
    int count = 0;
    check(ctx, codes_extract_offsets_malloc(NULL, file.path, PRODUCT_GRIB, &offsets, &count, 1));
    tl_own(ctx, offsets, free);
    for (int i = 0; tl_ok(ctx) && i < count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        size_t size;
        const unsigned char *message = map_message(ctx, file.stream, offsets[i], &size);
        const codes_handle *h;
        for (int part = 0; (h = open_part(ctx, message, size, part)); part++)
            if (tl_require(ctx, part < MAX_PARTS, "a message has over %d fields; split it with grib_copy",
                           MAX_PARTS))
                add_field(ctx, catalog, input, h, (tl_listing){.where = offsets[i], .part = (uint8_t)part});
        tl_scope_close(ctx, scope);
    }
}

static void straighten_rows(double *values, size_t count, size_t length)
{
    for (size_t first = length; first + length <= count; first += 2 * length) {
        for (double *a = values + first, *b = a + length - 1; a < b; a++, b--) {
            double value = *a;
            *a = *b;
            *b = value;
        }
    }
}

void tl_grib_read(tl_ctx *ctx, FILE *stream, const tl_listing *record, size_t count, double *values)
{
    size_t size, found = count;
    const unsigned char *message = map_message(ctx, stream, record->where, &size);
    codes_handle *h = open_part(ctx, message, size, record->part);
    if (!tl_require(ctx, h, "it has changed since it was first read; start again"))
        return;
    /* The default, 9999, is a value that fields have. */
    check(ctx, codes_set_double(h, "missingValue", FLT_MAX));
    check(ctx, codes_get_double_array(h, "values", values, &found));
    check(ctx, found == count ? 0 : CODES_WRONG_GRID);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        values[i] = values[i] == FLT_MAX ? NAN : values[i];
    long length = whole(h, whole(h, "jPointsAreConsecutive", 0) ? "Nj" : "Ni", 0);
    if (length > 1 && whole(h, "alternativeRowScanning", 0))
        straighten_rows(values, count, (size_t)length);
}
