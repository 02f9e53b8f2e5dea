#include "catalog/grib.h"

#include "catalog/grib_keys.h"
#include "catalog/grib_names.h"
#include "catalog/grib_parts.h"
#include "catalog/grib_period.h"
#include "catalog/grids/grib_grid.h"
#include "catalog/grids/icon.h"
#include "formats/marks.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_PARTS = 256, HEAD_BYTES = 16 };
/* The bit of resolutionAndComponentFlags that the key uvRelativeToGrid gives. Polar stereographic grids do
 * not have that key. */
enum { ALONG_GRID = 8 };

static void ignore_log(const codes_context *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

/* ecCodes cannot go on after a failed assertion, and would abort. */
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

/* The length that a message's first bytes state: in 3 bytes in GRIB 1, and in 8 in GRIB 2. */
static size_t stated_size(const unsigned char head[HEAD_BYTES])
{
    bool first_edition = head[7] == 1;
    int begin = first_edition ? 4 : 8, end = first_edition ? 7 : 16;
    size_t size = 0;
    for (int i = begin; i < end; i++)
        size = size << 8 | head[i];
    return size;
}

/* The length in a large message of GRIB 1 is rounded, so ecCodes has to find where it ends. */
static const unsigned char *read_large_message(tl_ctx *ctx, FILE *stream, int64_t offset, size_t *size)
{
    int error = 0;
    off_t found = 0;
    void *message = NULL;
    if (fseeko(stream, offset, SEEK_SET) == 0)
        message = wmo_read_grib_from_file_malloc(stream, 0, size, &found, &error);
    check_status(ctx, message ? error : CODES_IO_PROBLEM);
    return tl_own(ctx, message, free);
}

/* The message at `offset` and its size. It is mapped, so that indexing reads only the pages with headers. */
static const unsigned char *map_message(tl_ctx *ctx, FILE *stream, int64_t offset, size_t *size)
{
    unsigned char head[HEAD_BYTES] = {0};
    struct stat status = {0};
    bool has_head = fstat(fileno(stream), &status) == 0 &&
                    pread(fileno(stream), head, sizeof head, offset) == sizeof head;
    *size = stated_size(head);
    if (has_head && head[7] == 1 && head[4] >= 128)
        return read_large_message(ctx, stream, offset, size);
    if (!tl_require(ctx, has_head && *size >= sizeof head && *size <= (size_t)(status.st_size - offset),
                    "it is truncated; copy it again"))
        return NULL;

    /* A mapping starts at a page. */
    size_t before = (size_t)(offset % sysconf(_SC_PAGESIZE));
    mapping *m = TL_NEW(ctx, mapping, 1);
    m->size = before + *size;
    m->start =
        mmap(NULL, m->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(stream), offset - (off_t)before);
    if (!tl_require(ctx, m->start != MAP_FAILED, "cannot read it: %s", strerror(errno)))
        return NULL;
    tl_own(ctx, m, unmap);
    return (const unsigned char *)m->start + before;
}

/* One field of a message. NULL past the last one, and after an error. */
static codes_handle *open_part(tl_ctx *ctx, const unsigned char *message, size_t size, int part)
{
    const unsigned char *field = tl_ok(ctx) ? tl_grib_part(ctx, message, &size, part) : NULL;
    if (!field && part > 0)
        return NULL;

    codes_handle *h =
        field ? tl_own(ctx, codes_handle_new_from_message(NULL, field, size), delete_handle) : NULL;
    check_status(ctx, h ? 0 : CODES_DECODING_ERROR);
    return h;
}

/* The index of the message's lattice in the catalog. Each grid is placed only once. */
static int find_lattice(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    /* No name of a series starts with a slash. */
    const char *key =
        tl_format(ctx, "/%s %ld", key_text(ctx, h, "md5GridSection"), key_long(h, "gridDefinition", 0));
    const json_t *known = json_object_get(catalog->keys, key);
    if (known)
        return (int)json_integer_value(known);

    tl_lattice lattice = tl_grib_grid_read(ctx, h, !catalog->unplaced);
    int index = tl_index_add_lattice(ctx, catalog, &lattice);
    json_object_set_new(catalog->keys, key, json_integer(index));
    return index;
}

/* `record` says where the field lies in the file. */
static void add_field(tl_ctx *ctx, tl_catalog *catalog, int input, const codes_handle *h,
                      tl_field_record record)
{
    tl_grib_meaning meaning = tl_grib_names_read(ctx, catalog, h);
    tl_field_identity identity = meaning.identity;
    tl_grib_period_date(ctx, h, &meaning.habit, catalog->accumulated_over, &identity, &record);
    record.member = (uint16_t)key_long(h, "number", 0);
    /* Version 5 is ERA5's preliminary data, which the final data replace. */
    record.rank = tl_equal(key_text(ctx, h, "expver"), "0005") ? 5 : 0;
    int series = tl_index_add_series(ctx, catalog, &identity);

    bool along_grid = meaning.habit.axes ? meaning.habit.axes == TL_AXES_OF_GRID
                                         : key_long(h, "resolutionAndComponentFlags", 0) & ALONG_GRID;
    bool y_is_north =
        tl_among(key_text(ctx, h, "gridType"), "regular_ll regular_gg reduced_ll reduced_gg mercator");
    tl_origin origin = {
        .input = input, .lattice = find_lattice(ctx, catalog, h), .along_grid = along_grid && !y_is_north};
    record.origin = tl_index_add_origin(ctx, catalog, origin, series, identity.units);
    tl_index_add_record(ctx, catalog, series, record);
}

static void scan_message(tl_ctx *ctx, tl_catalog *catalog, int input, FILE *stream, int64_t offset)
{
    size_t size;
    const unsigned char *message = map_message(ctx, stream, offset, &size);
    if (message && tl_marks_in_grib(message, size) && tl_index_passes_over_forecast(catalog))
        return;

    for (int part = 0; tl_ok(ctx); part++) {
        const codes_handle *h = open_part(ctx, message, size, part);
        if (!h || !tl_require(ctx, part < MAX_PARTS, "a message has over %d fields; split it with grib_copy",
                              MAX_PARTS))
            return;
        if (!tl_icon_offer_field(ctx, catalog, h))
            add_field(ctx, catalog, input, h, (tl_field_record){.where = offset, .part = (uint8_t)part});
    }
}

/* ecCodes lists the messages only from a file's start, and stumbles over the word GRIB in a header. So the
 * messages behind such a header are read one by one. Returns false if the file has no header. */
static bool scan_behind_header(tl_ctx *ctx, tl_catalog *catalog, int input, FILE *stream)
{
    char *head = TL_NEW(ctx, char, TL_HEAD_BYTES);
    ssize_t length = pread(fileno(stream), head, TL_HEAD_BYTES, 0);
    off_t next = tl_signature_find_grib((tl_bytes){.data = head, .size = (size_t)TL_MAX(length, 0)});
    if (next <= 0)
        return false;

    while (tl_ok(ctx) && fseeko(stream, next, SEEK_SET) == 0) {
        int status = 0;
        size_t size = 0;
        off_t offset = 0;
        free(wmo_read_grib_from_file_malloc(stream, 0, &size, &offset, &status));
        if (status == CODES_END_OF_FILE)
            break;
        check_status(ctx, status);
        next = ftello(stream);

        tl_scope scope = tl_scope_open(ctx);
        if (tl_ok(ctx))
            scan_message(ctx, catalog, input, stream, offset);
        tl_scope_close(ctx, scope);
    }
    return true;
}

void tl_grib_scan(tl_ctx *ctx, tl_catalog *catalog, int input, tl_open_input file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);

    off_t *offsets = NULL;
    int count = 0, strict = 1;
    int status = codes_extract_offsets_malloc(NULL, file.path, PRODUCT_GRIB, &offsets, &count, strict);
    tl_own(ctx, offsets, free);
    if (status != 0 && scan_behind_header(ctx, catalog, input, file.stream))
        return;
    check_status(ctx, status);

    for (int i = 0; tl_ok(ctx) && i < count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        scan_message(ctx, catalog, input, file.stream, offsets[i]);
        tl_scope_close(ctx, scope);
    }
}

/* Reverses every second row of `length` values, so that all run the same way. */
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

static void read_values(tl_ctx *ctx, FILE *stream, const tl_field_record *record, size_t count,
                        double *values)
{
    size_t size, found = count;
    const unsigned char *message = map_message(ctx, stream, record->where, &size);
    codes_handle *h = open_part(ctx, message, size, record->part);
    if (!tl_require(ctx, h, "it has changed since it was first read; start again"))
        return;

    /* The default for missing values, 9999, is a value that real fields have. */
    check_status(ctx, codes_set_double(h, "missingValue", FLT_MAX));
    check_status(ctx, codes_get_double_array(h, "values", values, &found));
    check_status(ctx, found == count ? 0 : CODES_WRONG_GRID);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++)
        values[i] = values[i] == FLT_MAX ? NAN : values[i];

    long length = key_long(h, key_long(h, "jPointsAreConsecutive", 0) ? "Nj" : "Ni", 0);
    if (length > 1 && key_long(h, "alternativeRowScanning", 0))
        straighten_rows(values, count, (size_t)length);
}

/* ecCodes may have been built without locks of its own, and two threads may each read a dataset. */
void tl_grib_read(tl_ctx *ctx, FILE *stream, const tl_field_record *record, size_t count, double *values)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    tl_scope scope = tl_scope_open(ctx);
    read_values(ctx, stream, record, count, values);
    tl_scope_close(ctx, scope);
    pthread_mutex_unlock(&mutex);
}
