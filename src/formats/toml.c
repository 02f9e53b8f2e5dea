#include "formats/toml.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 32 };

#define BARE_KEY "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

typedef struct {
    const char *at;
    char *string; /* the last string or part of a key that was read; as long as the whole text */
    int depth;
    bool failed;
} parser;

static bool expect(parser *p, bool condition)
{
    p->failed |= !condition;
    return !p->failed;
}

/* Moves past spaces, and then past the symbol if it follows. */
static bool take(parser *p, const char *symbol)
{
    p->at += strspn(p->at, " \t");
    const char *rest = p->failed ? NULL : tl_after(p->at, symbol);
    if (rest)
        p->at = rest;
    return rest != NULL;
}

static void skip_lines_and_comments(parser *p)
{
    p->at += strspn(p->at, " \t\r\n");
    while (*p->at == '#') {
        p->at += strcspn(p->at, "\n");
        p->at += strspn(p->at, " \t\r\n");
    }
}

/* Reads a code point of so many hexadecimal digits, and writes it as UTF-8. Returns the end of that. */
static char *read_code_point(parser *p, size_t n_digits, char *to)
{
    char digits[9] = "";
    if (!expect(p, strspn(p->at, "0123456789abcdefABCDEF") >= n_digits))
        return to;
    memcpy(digits, p->at, n_digits);
    p->at += n_digits;

    unsigned long code = strtoul(digits, NULL, 16);
    expect(p, code > 0 && code <= 0x10ffff);
    static const unsigned char first_bits[] = {0, 0xc0, 0xe0, 0xf0};
    int n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(first_bits[n_more] | code >> 6 * n_more);
    for (int i = n_more - 1; i >= 0; i--)
        *to++ = (char)(0x80 | (code >> 6 * i & 0x3f));
    return to;
}

/* Reads what follows a backslash. Returns the end of what it has written. */
static char *read_escape(parser *p, char *to)
{
    static const char letters[] = "btnfr\"\\", meanings[] = "\b\t\n\f\r\"\\";
    size_t white_space = strspn(p->at, " \t\r\n");
    if (white_space > 0 || !expect(p, *p->at)) {
        p->at += white_space;
        return to;
    }

    char letter = *p->at++;
    if (letter == 'u' || letter == 'U')
        return read_code_point(p, letter == 'u' ? 4 : 8, to);
    const char *known = strchr(letters, letter);
    if (expect(p, known))
        *to++ = meanings[known - letters];
    return to;
}

/* Reads a string of any of the four kinds, if one follows. */
static bool take_string(parser *p)
{
    static const char *const quotes[] = {"\"\"\"", "'''", "\"", "'"};
    size_t kind = 0;
    while (kind < TL_COUNT(quotes) && !take(p, quotes[kind]))
        kind++;
    if (kind == TL_COUNT(quotes))
        return false;

    const char *quote = quotes[kind];
    bool multiline = quote[1] != '\0';
    if (multiline && (tl_after(p->at, "\n") || tl_after(p->at, "\r\n")))
        p->at = strchr(p->at, '\n') + 1;

    /* Of four or five quotes in a row, the last three end a string of several lines. */
    char *to = p->string;
    while (!tl_after(p->at, quote) || (multiline && p->at[3] == *quote)) {
        if (!expect(p, *p->at && (multiline || *p->at != '\n')))
            break;
        char character = *p->at++;
        if (character == '\\' && *quote == '"')
            to = read_escape(p, to);
        else
            *to++ = character;
    }
    *to = '\0';
    return expect(p, take(p, quote));
}

static void read_key_part(parser *p)
{
    if (take_string(p))
        return;
    size_t length = strspn(p->at, BARE_KEY);
    expect(p, length > 0);
    memcpy(p->string, p->at, length);
    p->string[length] = '\0';
    p->at += length;
}

/* The table under the last part of a key, which is made if need be. Of a list of tables, it is the last. */
static json_t *inner_table(parser *p, json_t *table)
{
    if (!json_object_get(table, p->string))
        json_object_set_new_nocheck(table, p->string, json_object());
    json_t *inner = json_object_get(table, p->string);
    if (json_is_array(inner))
        inner = json_array_get(inner, json_array_size(inner) - 1);
    p->depth++;
    return expect(p, json_is_object(inner) && p->depth <= MAX_DEPTH) ? inner : NULL;
}

/* Reads a dotted key. Returns the table that its last part belongs in, and leaves that part in p->string. */
static json_t *read_key(parser *p, json_t *table)
{
    read_key_part(p);
    while (take(p, ".")) {
        table = inner_table(p, table);
        read_key_part(p);
    }
    return table;
}

static json_t *read_value(parser *p);

static void read_pair(parser *p, json_t *table)
{
    int depth = p->depth;
    table = read_key(p, table);
    if (!expect(p, take(p, "=") && !json_object_get(table, p->string)))
        return;

    /* Reading the value overwrites the key. */
    json_object_set_new_nocheck(table, p->string, json_null());
    void *entry = json_object_iter_at(table, p->string);
    json_object_iter_set_new(table, entry, read_value(p));
    p->depth = depth;
}

/* Reads the items of a list or the pairs of an inline table into it, up to the closing bracket. */
static json_t *read_items(parser *p, json_t *container, const char *closing)
{
    p->depth++;
    skip_lines_and_comments(p);
    while (expect(p, p->depth <= MAX_DEPTH) && !take(p, closing)) {
        if (json_is_array(container))
            json_array_append_new(container, read_value(p));
        else
            read_pair(p, container);
        skip_lines_and_comments(p);
        expect(p, take(p, ",") || *p->at == *closing);
        skip_lines_and_comments(p);
    }
    p->depth--;
    return container;
}

/* Returns a new reference. */
static json_t *read_value(parser *p)
{
    if (take_string(p))
        return json_string_nocheck(p->string);
    if (take(p, "["))
        return read_items(p, json_array(), "]");
    if (take(p, "{"))
        return read_items(p, json_object(), "}");
    if (take(p, "true"))
        return json_true();
    if (take(p, "false"))
        return json_false();

    /* A space may part a date from its time. */
    const char *start = p->at;
    size_t length = strspn(start, BARE_KEY "+.: ");
    p->at += length;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    expect(p, length > 0);
    return json_stringn_nocheck(start, length);
}

/* Reads the rest of a header in double brackets, and returns the table that it adds to a list. */
static json_t *read_list_header(parser *p, json_t *root)
{
    json_t *table = read_key(p, root);
    if (!json_object_get(table, p->string))
        json_object_set_new_nocheck(table, p->string, json_array());
    json_t *list = json_object_get(table, p->string);
    expect(p, json_array_append_new(list, json_object()) == 0 && take(p, "]]"));
    return inner_table(p, table);
}

json_t *tl_toml_parse(tl_ctx *ctx, const char *text)
{
    parser p = {.at = text, .string = TL_NEW(ctx, char, strlen(text) + 1)};
    json_t *root = tl_json_own(ctx, json_object()), *table = root;
    skip_lines_and_comments(&p);
    while (!p.failed && *p.at) {
        p.depth = 0;
        if (take(&p, "[[")) {
            table = read_list_header(&p, root);
        } else if (take(&p, "[")) {
            table = inner_table(&p, read_key(&p, root));
            expect(&p, take(&p, "]"));
        } else {
            read_pair(&p, table);
        }

        p.at += strspn(p.at, " \t\r");
        if (expect(&p, !*p.at || *p.at == '\n' || *p.at == '#'))
            skip_lines_and_comments(&p);
    }

    size_t line = 1;
    for (const char *c = text; c < p.at; c++)
        line += *c == '\n';
    tl_check(ctx, !p.failed, "line %zu is not valid TOML, or is nested over %d deep; correct it", line,
             MAX_DEPTH);
    return tl_ok(ctx) ? root : NULL;
}

json_t *tl_toml_read(tl_ctx *ctx, const char *path)
{
    size_t size;
    const char *text = tl_file_read(ctx, path, MAX_BYTES, &size);

    tl_scope scope = tl_scope_labelled(ctx, path);
    json_t *tree = text ? tl_toml_parse(ctx, text) : NULL;
    tl_scope_merge(ctx, scope);
    return tree;
}
