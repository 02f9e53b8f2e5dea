#include "nowcast/radar/sevir_catalog.h"

#include "base/date.h"
#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "formats/short_names.h"

#include <stdlib.h>
#include <strings.h>

enum { ID, FILE_NAME, FILE_INDEX, TIME, TYPE, OFFSETS, COLUMNS };
enum { LEVELS = 5, USUAL_OFFSET = -120, MAX_SHIFT = 10, MAX_ID = 64 };

static const char *const headings[COLUMNS] = {"id",       "file_name", "file_index",
                                              "time_utc", "img_type",  "minute_offsets"};

const char *tl_sevir_catalog_find(tl_ctx *ctx, const char *file)
{
    for (int level = 0; level < LEVELS; level++) {
        file = tl_path_parent(ctx, file);
        tl_paths found = tl_glob(ctx, file, "[Cc][Aa][Tt][Aa][Ll][Oo][Gg].[Cc][Ss][Vv]");
        if (found.count > 0)
            return found.items[0];
    }
    return NULL;
}

/* Takes a field off the text, without its quotes. */
static const char *take_field(char **text, char separator, bool *last)
{
    char *field = *text, *from = field, *to = field;
    for (bool quoted = false; *from && (quoted || (*from != separator && *from != '\n' && *from != '\r'));
         from++) {
        if (*from == '"' && !(quoted && from[1] == '"'))
            quoted = !quoted;
        else
            *to++ = *(from += *from == '"');
    }
    *last = *from != separator;
    *text = *last ? from + strspn(from, "\r\n") : from + 1;
    while (to > field && to[-1] == ' ')
        to--;
    *to = '\0';
    return field + strspn(field, " ");
}

static const char *row_key(tl_ctx *ctx, const char *file, size_t row)
{
    const char *slash = strrchr(file, '/');
    return tl_lower(ctx, tl_format(ctx, "%s/%zu", slash ? slash + 1 : file, row));
}

/* The offsets of some events repeat or jump, so only the first counts, and only if it is near the usual. */
static void add_row(tl_ctx *ctx, tl_sevir_catalog *catalogue, const char *const *fields, size_t line)
{
    char *end;
    tl_period time;
    long row = strtol(fields[FILE_INDEX], &end, 10), offset = strtol(fields[OFFSETS], NULL, 10);
    if (!tl_require(ctx,
                    end > fields[FILE_INDEX] && row >= 0 && *fields[ID] && strlen(fields[ID]) <= MAX_ID &&
                        tl_is_utf8(fields[ID]),
                    "row %zu has no proper id or file_index; copy the catalogue again", line) ||
        !tl_require(ctx, tl_date_parse(fields[TIME], &time) && time.first == time.last,
                    "row %zu has the time_utc '%.40s'; write it year first, as in 2019-06-01 18:30:00", line,
                    fields[TIME]))
        return;
    offset = offset >= USUAL_OFFSET - MAX_SHIFT && offset <= USUAL_OFFSET + MAX_SHIFT ? offset : USUAL_OFFSET;
    json_t *entry = json_pack("[sI]", fields[ID], (json_int_t)time.first + 60 * (json_int_t)offset);
    json_object_set_nocheck(catalogue->entries, fields[ID], entry);
    json_object_set_new_nocheck(catalogue->entries, row_key(ctx, fields[FILE_NAME], (size_t)row), entry);
}

tl_sevir_catalog tl_sevir_catalog_parse(tl_ctx *ctx, const char *path, char *text)
{
    tl_sevir_catalog catalogue = {tl_format(ctx, "%s", path), tl_json_own(ctx, json_object())};
    tl_scope labelled = tl_scope_labelled(ctx, path);
    text += tl_after(text, "\xef\xbb\xbf") ? 3 : 0;
    char separator = text[strcspn(text, ",;\n")] == ';' ? ';' : ',';
    size_t places[COLUMNS] = {0}; /* counted from 1 */
    bool last = false;
    for (size_t place = 1; !last; place++) {
        const char *heading = take_field(&text, separator, &last);
        for (int c = 0; c < COLUMNS; c++)
            places[c] = strcasecmp(heading, headings[c]) == 0 ? place : places[c];
    }
    for (int c = 0; c <= TIME; c++)
        tl_check(ctx, places[c], "it has no column %s; put SEVIR's own catalogue there, or move it away",
                 headings[c]);
    for (size_t line = 2; tl_ok(ctx) && *text; line++) {
        const char *fields[COLUMNS] = {"", "", "", "", places[TYPE] ? "" : "vil", ""};
        last = false;
        for (size_t place = 1; !last; place++) {
            const char *field = take_field(&text, separator, &last);
            for (int c = 0; c < COLUMNS; c++)
                fields[c] = places[c] == place ? field : fields[c];
        }
        tl_scope scope = tl_scope_open(ctx);
        if (strcasecmp(fields[TYPE], "vil") == 0)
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
