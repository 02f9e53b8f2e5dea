#include "nowcast/radar/sevir_catalog.h"

#include "base/date.h"
#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "remote/address.h"
#include "remote/object.h"

#include <stdlib.h>
#include <strings.h>

enum { ID, FILE_NAME, FILE_INDEX, TIME, TYPE, OFFSETS, COLUMNS };
enum { LEVELS = 5, MAX_ID = 64 };
/* In minutes: an event usually starts this long before its time_utc, and may be off by so much. */
enum { USUAL_OFFSET = -120, MAX_SHIFT = 10 };

static const char *const headings[COLUMNS] = {
    [ID] = "id",         [FILE_NAME] = "file_name", [FILE_INDEX] = "file_index",
    [TIME] = "time_utc", [TYPE] = "img_type",       [OFFSETS] = "minute_offsets"};

static const char *find_remote(tl_ctx *ctx, const char *address)
{
    for (int level = 0; level < LEVELS && *tl_address_path(address); level++) {
        address = tl_path_parent(ctx, address);
        const char *catalogue = tl_format(ctx, "%s/CATALOG.csv", address);
        if (tl_object_is_file(ctx, catalogue))
            return catalogue;
    }
    return NULL;
}

const char *tl_sevir_catalog_find(tl_ctx *ctx, const char *file)
{
    if (tl_path_is_address(file))
        return find_remote(ctx, file);
    for (int level = 0; level < LEVELS; level++) {
        file = tl_path_parent(ctx, file);
        tl_paths found = tl_path_glob(ctx, file, "[Cc][Aa][Tt][Aa][Ll][Oo][Gg].[Cc][Ss][Vv]");
        if (found.count > 0)
            return found.items[0];
    }
    return NULL;
}

typedef struct {
    char *text; /* what is left to read */
    char separator;
    bool ended_row;         /* the field that was taken last did */
    size_t places[COLUMNS]; /* of our columns in a row, counted from 1; 0 for those that the file lacks */
} csv_reader;

/* Takes the next field off the text, without its quotes and the spaces around it. */
static const char *take_field(csv_reader *csv)
{
    char *field = csv->text, *from = field, *to = field;
    bool quoted = false;
    for (; *from; from++) {
        if (!quoted && (*from == csv->separator || *from == '\n' || *from == '\r'))
            break;
        if (*from != '"')
            *to++ = *from;
        else if (quoted && from[1] == '"')
            *to++ = *++from;
        else
            quoted = !quoted;
    }

    csv->ended_row = *from != csv->separator;
    csv->text = csv->ended_row ? from + strspn(from, "\r\n") : from + 1;
    while (to > field && to[-1] == ' ')
        to--;
    *to = '\0';
    return field + strspn(field, " ");
}

/* Starts to read a text with commas or semicolons, and takes its row of headings. */
static csv_reader read_headings(char *text)
{
    const char *byte_order_mark = "\xef\xbb\xbf";
    if (tl_after(text, byte_order_mark))
        text += strlen(byte_order_mark);

    csv_reader csv = {.text = text, .separator = text[strcspn(text, ",;\n")] == ';' ? ';' : ','};
    for (size_t place = 1; !csv.ended_row; place++) {
        const char *heading = take_field(&csv);
        for (int c = 0; c < COLUMNS; c++)
            if (strcasecmp(heading, headings[c]) == 0)
                csv.places[c] = place;
    }
    return csv;
}

/* A column that the row lacks is "". */
static void read_row(csv_reader *csv, const char *fields[COLUMNS])
{
    for (int c = 0; c < COLUMNS; c++)
        fields[c] = "";

    csv->ended_row = false;
    for (size_t place = 1; !csv->ended_row; place++) {
        const char *field = take_field(csv);
        for (int c = 0; c < COLUMNS; c++)
            if (csv->places[c] == place)
                fields[c] = field;
    }
}

static const char *row_key(tl_ctx *ctx, const char *file, size_t row)
{
    const char *slash = strrchr(file, '/');
    return tl_lower(ctx, tl_format(ctx, "%s/%zu", slash ? slash + 1 : file, row));
}

static void add_row(tl_ctx *ctx, tl_sevir_catalog *catalogue, const char *const *fields, size_t line)
{
    char *end;
    long row = strtol(fields[FILE_INDEX], &end, 10);
    bool has_index = end > fields[FILE_INDEX] && row >= 0;
    bool has_id = *fields[ID] && strlen(fields[ID]) <= MAX_ID && tl_is_utf8(fields[ID]);
    tl_check(ctx, has_index && has_id, "row %zu has no proper id or file_index; copy the catalogue again",
             line);

    tl_period time;
    if (!tl_require(ctx, tl_date_parse(fields[TIME], &time) && time.first == time.last,
                    "row %zu has the time_utc '%.40s'; write it year first, as in 2019-06-01 18:30:00", line,
                    fields[TIME]))
        return;

    /* The offsets of some events repeat or jump, so only the first counts, and only if it is
     * near the usual. */
    long offset = strtol(fields[OFFSETS], NULL, 10);
    if (offset < USUAL_OFFSET - MAX_SHIFT || offset > USUAL_OFFSET + MAX_SHIFT)
        offset = USUAL_OFFSET;

    json_t *entry = json_pack("[sI]", fields[ID], (json_int_t)time.first + 60 * (json_int_t)offset);
    json_object_set_nocheck(catalogue->entries, fields[ID], entry);
    json_object_set_new_nocheck(catalogue->entries, row_key(ctx, fields[FILE_NAME], (size_t)row), entry);
}

tl_sevir_catalog tl_sevir_catalog_parse(tl_ctx *ctx, const char *path, char *text)
{
    tl_sevir_catalog catalogue = {.path = tl_format(ctx, "%s", path),
                                  .entries = tl_json_own(ctx, json_object())};
    tl_scope labelled = tl_scope_labelled(ctx, path);
    csv_reader csv = read_headings(text);
    for (int c = 0; c <= TIME; c++)
        tl_check(ctx, csv.places[c], "it has no column %s; put SEVIR's own catalogue there, or move it away",
                 headings[c]);

    for (size_t line = 2; tl_ok(ctx) && *csv.text; line++) {
        const char *fields[COLUMNS];
        read_row(&csv, fields);

        /* A catalogue without types lists only radar. */
        tl_scope scope = tl_scope_open(ctx);
        if (!csv.places[TYPE] || strcasecmp(fields[TYPE], "vil") == 0)
            add_row(ctx, &catalogue, fields, line);
        tl_scope_close(ctx, scope);
    }
    tl_scope_close(ctx, labelled);
    return catalogue;
}

const char *tl_sevir_catalog_event(tl_ctx *ctx, const tl_sevir_catalog *catalogue, const char *file,
                                   size_t row, const char *id, int64_t *start)
{
    const json_t *entry = json_object_get(catalogue->entries, row_key(ctx, file, row));
    /* The file may be a selection from one of SEVIR's. */
    if (id && !tl_json_has(entry, id))
        entry = json_object_get(catalogue->entries, id);
    *start = json_integer_value(json_array_get(entry, 1));
    return json_string_value(json_array_get(entry, 0));
}
