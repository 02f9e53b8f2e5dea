#include "remote/markup.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>

enum { MAX_NAME = 4096 };

/* Returns the character that a reference at `*at`, such as &amp; or &#39;, stands for, and moves past it.
 * Servers escape only characters of ASCII so. */
static char read_reference(const char **at)
{
    static const struct {
        const char *name;
        char character;
    } names[] = {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&apos;", '\''}};
    for (size_t n = 0; n < TL_COUNT(names); n++) {
        if (tl_after(*at, names[n].name)) {
            *at += strlen(names[n].name);
            return names[n].character;
        }
    }

    const char *digits = tl_after(*at, "&#");
    char *end = NULL;
    long code = digits ? strtol(digits + (*digits == 'x'), &end, *digits == 'x' ? 16 : 10) : 0;
    if (code <= 0 || code > 127 || *end != ';')
        return *(*at)++;
    *at = end + 1;
    return (char)code;
}

static char *unescaped(tl_ctx *ctx, tl_bytes text)
{
    char *copy = tl_format(ctx, "%.*s", (int)text.size, text.data), *to = copy;
    for (const char *at = copy; *at; to++)
        *to = (char)(*at == '&' ? read_reference(&at) : *at++);
    *to = '\0';
    return copy;
}

/* The content of the first element of that name within the text. Its `data` is NULL if there is none. */
static tl_bytes element(tl_bytes text, const char *name)
{
    char opening[32], closing[32];
    size_t length = (size_t)snprintf(opening, sizeof opening, "<%s>", name);
    snprintf(closing, sizeof closing, "</%s>", name);

    const char *start = memmem(text.data, text.size, opening, length);
    if (!start)
        return (tl_bytes){0};
    start += length;
    const char *end = memmem(start, text.size - (size_t)(start - text.data), closing, length + 1);
    return end ? (tl_bytes){.data = start, .size = (size_t)(end - start)} : (tl_bytes){0};
}

/* "" if there is no such element. */
static char *text_of(tl_ctx *ctx, tl_bytes text, const char *name)
{
    tl_bytes content = element(text, name);
    return unescaped(ctx, content.data && content.size <= MAX_NAME ? content : (tl_bytes){.data = ""});
}

/* `name` may end in a slash. What has no name of its own, as the mark of a folder, is left out. */
static void append(tl_ctx *ctx, tl_listing *listing, char *name, tl_version version)
{
    size_t length = strlen(name);
    bool is_folder = length > 0 && name[length - 1] == '/';
    name[length - is_folder] = '\0';
    if (!*name || tl_among(name, ". .."))
        return;
    listing->items = tl_make_room(ctx, listing->items, &listing->capacity, listing->count, sizeof(tl_listed));
    listing->items[listing->count++] = (tl_listed){.name = name, .is_folder = is_folder, .version = version};
}

static tl_version version_in(tl_ctx *ctx, tl_bytes contents)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *size = text_of(ctx, contents, "Size");
    size_t digits = strspn(size, "0123456789");
    tl_version version = {.size = strtoll(size, NULL, 10),
                          .tag = tl_version_tag(text_of(ctx, contents, "ETag"))};
    if (digits > 0 && digits <= 18 && size[digits] == '\0' && version.tag)
        version.presence = TL_PRESENT;

    tl_period date;
    if (tl_date_parse(tl_format(ctx, "%.19s", text_of(ctx, contents, "LastModified")), &date))
        version.modified = date.first;
    tl_scope_close(ctx, scope);
    return version;
}

/* Returns false if an entry lies outside the prefix. */
static bool read_entries(tl_ctx *ctx, tl_bytes rest, const char *kind, const char *prefix,
                         tl_listing *listing)
{
    bool of_objects = tl_equal(kind, "Contents");
    const char *end = rest.data + rest.size;
    for (tl_bytes entry = element(rest, kind); entry.data; entry = element(rest, kind)) {
        char *key = text_of(ctx, entry, of_objects ? "Key" : "Prefix");
        if (!tl_after(key, prefix))
            return false;
        append(ctx, listing, key + strlen(prefix), of_objects ? version_in(ctx, entry) : (tl_version){0});
        rest = (tl_bytes){.data = entry.data + entry.size, .size = (size_t)(end - entry.data) - entry.size};
    }
    return true;
}

const char *tl_markup_read_bucket(tl_ctx *ctx, const char *xml, const char *prefix, tl_listing *listing)
{
    tl_bytes page = {.data = xml, .size = strlen(xml)};
    bool has_more = tl_equal(text_of(ctx, page, "IsTruncated"), "true");
    const char *token = has_more ? text_of(ctx, page, "NextContinuationToken") : "";

    size_t before = listing->count;
    if (strstr(xml, "</ListBucketResult>") && (*token || !has_more) &&
        read_entries(ctx, page, "Contents", prefix, listing) &&
        read_entries(ctx, page, "CommonPrefixes", prefix, listing))
        return token;
    listing->count = before;
    return NULL;
}

void tl_markup_read_index(tl_ctx *ctx, const char *html, const char *folder, tl_listing *listing)
{
    for (const char *at = strcasestr(html, "href="); at; at = strcasestr(at, "href=")) {
        at += strlen("href=");
        const char *ends = " \t\r\n>";
        if (*at == '"' || *at == '\'')
            ends = *at++ == '"' ? "\"" : "'";
        tl_bytes link = {.data = at, .size = strcspn(at, ends)};
        at += link.size;
        if (link.size > MAX_NAME)
            continue;

        char *name = unescaped(ctx, link);
        if (tl_after(name, folder))
            name += strlen(folder);
        else if (tl_after(name, "./"))
            name += strlen("./");
        else if (strchr(name, ':'))
            continue;
        const char *slash = strchr(name, '/');
        if (!strpbrk(name, "?#") && (!slash || slash[1] == '\0'))
            append(ctx, listing, name, (tl_version){0});
    }
}
