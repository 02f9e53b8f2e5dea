#include "stations/cells.h"

#include <string.h>

static bool is_padding(char c, char separator)
{
    return c == ' ' || (c == '\t' && separator != '\t');
}

/* Takes the quotes off a cell that starts with one. Returns where the cell now ends, and moves `rest` from
 * the opening quote to what follows the closing one. */
static char *unquote(char **rest)
{
    char *to = *rest, *from = to + 1;
    for (; *from && (*from != '"' || from[1] == '"'); from++) {
        from += *from == '"';
        *to++ = *from;
    }
    *rest = from + (*from == '"');
    return to;
}

void tl_cells_split(char *text, char separator, tl_cells *cells)
{
    int count = 0;
    for (bool goes_on = true; goes_on && count < TL_MOST_CELLS; text++) {
        while (is_padding(*text, separator))
            text++;
        char *start = text, *end;
        if (*text == '"') {
            for (end = unquote(&text); *text && *text != separator; text++)
                *end++ = *text;
            while (start < end && *start == ' ')
                start++;
        } else {
            while (*text && *text != separator)
                text++;
            end = text;
        }

        goes_on = *text != '\0';
        while (end > start && is_padding(end[-1], separator))
            end--;
        *end = '\0';
        cells->items[count++] = start;
    }
    cells->count = count;
}

/* Whether the text ends within quotes, if it starts as `is_quoted` says. Only a quote that starts a cell
 * opens one. */
static bool ends_in_quotes(const char *text, char separator, bool is_quoted)
{
    bool may_open = !is_quoted;
    for (const char *c = text; *c; c++) {
        if (*c == '"' && (is_quoted || may_open)) {
            is_quoted = !is_quoted;
            may_open = true; /* the second of two quotes in a row opens the cell again */
        } else if (!is_quoted && !is_padding(*c, separator)) {
            may_open = *c == separator;
        }
    }
    return is_quoted;
}

bool tl_cells_next(tl_ctx *ctx, tl_lines *lines, char separator, tl_line *line, tl_cells *cells)
{
    if (!tl_lines_next(ctx, lines, line))
        return false;

    size_t first = line->number;
    bool is_open = memchr(line->text, '"', line->length) && ends_in_quotes(line->text, separator, false);
    while (is_open) {
        size_t seen = line->length;
        if (!tl_require(ctx, tl_lines_extend(ctx, lines, line), "a quote in line %zu is never closed", first))
            return false;
        is_open = ends_in_quotes(line->text + seen, separator, true);
    }
    tl_cells_split(line->text, separator, cells);
    return true;
}
