/* The fields of a GRIB file, by ecCodes. Declared in scan.h. */
#include "catalog/grib.h"

#include "formats/marks.h"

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

typedef struct {
    void *start;
    size_t size;
} mapping;

static void unmap(void *object)
{
    munmap(((mapping *)object)->start, ((mapping *)object)->size);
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

/* By the parameter's numbers, since each centre has names of its own, and ecCodes has none for some. */
static void find_component(tl_ctx *ctx, const codes_handle *h, tl_identity *q)
{
    /* Along x and along y: wind, its shear, currents, drift of ice, flux of momentum, gusts, and others. */
    static const char *const vectors[][2] = {
        {"33", "34"},         {"45", "46"},           {"49", "50"},           {"95", "96"},
        {"124", "125"},       {"162.253", "163.253"}, {"0.2.2", "0.2.3"},     {"0.2.15", "0.2.16"},
        {"0.2.17", "0.2.18"}, {"0.2.23", "0.2.24"},   {"0.2.27", "0.2.28"},   {"0.2.41", "0.2.42"},
        {"0.2.52", "0.2.53"}, {"0.2.56", "0.2.57"},   {"10.0.21", "10.0.22"}, {"10.1.2", "10.1.3"},
        {"10.2.4", "10.2.5"}};
    const char *code =
        wmo_parameter(h) >= 0 ? tl_format(ctx, "%ld", wmo_parameter(h)) : parameter_code(ctx, h);
    for (size_t i = 0; i < TL_COUNT(vectors); i++) {
        if (tl_equal(code, vectors[i][0]) || tl_equal(code, vectors[i][1])) {
            q->vector = vectors[i][0];
            q->along_y = tl_equal(code, vectors[i][1]);
        }
    }
}

static tl_identity read_identity(tl_ctx *ctx, const codes_handle *h)
{
    const char *name = text(ctx, h, "shortName"), *type = text(ctx, h, "typeOfLevel");
    if (!*name)
        name = tl_format(ctx, "param%s", parameter_code(ctx, h));
    tl_identity q = {
        name, text(ctx, h, "units"), {name, text(ctx, h, "cfVarName")}, .level = read_level(ctx, h)};
    find_component(ctx, h, &q);

    bool pressure = tl_equal(name, "pres") && q.level.kind == TL_SINGLE_LEVEL;
    if (tl_equal(name, "prmsl") || pressure)
        q.parameter = !pressure || tl_equal(type, "meanSea") ? "msl" : "sp";
    if (tl_equal(name, "acpcp"))
        q.parameter = "cp";
    return q;
}

static void add_field(tl_ctx *ctx, tl_catalog *catalog, int input, const codes_handle *h, tl_listing record)
{
    tl_identity q = read_identity(ctx, h);
    tl_grib_date(ctx, h, catalog->accumulated_over, &q, &record);
    record.member = (uint16_t)whole(h, "number", 0);
    record.rank = tl_equal(text(ctx, h, "expver"), "0005") ? 5 : 0;
    int series = tl_add_series(ctx, catalog, &q);
    bool upright = tl_among(text(ctx, h, "gridType"), "regular_ll regular_gg reduced_ll reduced_gg mercator");
    tl_origin origin = {input, tl_grib_lattice(ctx, catalog, h),
                        .along_grid = !upright && (whole(h, "resolutionAndComponentFlags", 0) & ALONG_GRID)};
    record.origin = tl_add_origin(ctx, catalog, origin, series, q.units);
    tl_add_record(ctx, catalog, series, record);
}

void tl_grib_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_open_input file)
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
        bool passed_over = message && tl_marks_in_grib(message, size) && tl_passes_over_forecast(catalog);
        const codes_handle *h;
        for (int part = 0; !passed_over && (h = open_part(ctx, message, size, part)); part++)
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

static void read_values(tl_ctx *ctx, FILE *stream, const tl_listing *record, size_t count, double *values)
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

/* ecCodes may have been built without locks of its own, and two threads may each read a dataset. */
void tl_grib_read(tl_ctx *ctx, FILE *stream, const tl_listing *record, size_t count, double *values)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    tl_scope scope = tl_scope_open(ctx);
    read_values(ctx, stream, record, count, values);
    tl_scope_close(ctx, scope);
    pthread_mutex_unlock(&mutex);
}
