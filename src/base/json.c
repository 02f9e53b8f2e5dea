#include "base/json.h"

#include "base/file.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void release_json(void *value)
{
    json_decref(value);
}

json_t *tl_json_own(tl_ctx *ctx, json_t *value)
{
    return tl_own(ctx, value, release_json);
}

/* If the text starts with one of Python's words for a number that is not finite, returns its length; else 0.
 */
static size_t non_finite_length(const char *text, size_t size)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t w = 0; w < TL_COUNT(words); w++)
        if (*text == *words[w] && strlen(words[w]) <= size && memcmp(text, words[w], strlen(words[w])) == 0)
            return strlen(words[w]);
    return 0;
}

/* jansson takes over 100 bytes for a value that the text may spell in three. */
enum { MAX_VALUES = 4000000 };

typedef struct {
    char *text; /* for free() */
    size_t size, n_values;
} strict_json;

/* Drops a byte order mark, puts the words for numbers that are not finite in quotes, and counts the values.
 */
static strict_json make_strict(const char *text, size_t size)
{
    strict_json strict = {.text = tl_calloc(2 * size, 1)};
    bool has_byte_order_mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    bool quoted = false, escaped = false;

    for (size_t i = has_byte_order_mark ? 3 : 0; i < size;) {
        size_t word = quoted ? 0 : non_finite_length(text + i, size - i);
        if (word > 0) {
            snprintf(strict.text + strict.size, word + 3, "\"%.*s\"", (int)word, text + i);
            strict.size += word + 2;
            i += word;
            continue;
        }

        char c = text[i++];
        if (c == '"' && !escaped)
            quoted = !quoted;
        escaped = quoted && !escaped && c == '\\';
        if (!quoted && (c == ',' || c == '[' || c == '{'))
            strict.n_values++;
        strict.text[strict.size++] = c;
    }
    return strict;
}

json_t *tl_json_load(const char *text, size_t size, json_error_t *error)
{
    strict_json strict = make_strict(text, size);
    json_t *value = NULL;
    if (strict.n_values <= MAX_VALUES)
        value = json_loadb(strict.text, strict.size, 0, error);
    else if (error)
        *error = (json_error_t){.line = 1, .text = "it has over the limit of 4 million values"};
    free(strict.text);
    return value;
}

json_t *tl_json_parse(tl_ctx *ctx, const char *text, size_t size, const char *name)
{
    if (!tl_ok(ctx))
        return NULL;
    json_error_t error;
    json_t *value = tl_json_own(ctx, tl_json_load(text, size, &error));
    tl_check(ctx, value, "%s is damaged (line %d: %s); copy it again", name, error.line, error.text);
    return value;
}

json_t *tl_json_read(tl_ctx *ctx, const char *path)
{
    size_t size;
    char *text = tl_file_read(ctx, path, 64 << 20, &size);
    return tl_json_parse(ctx, text, size, path);
}

char *tl_json_text(tl_ctx *ctx, const json_t *value, size_t flags)
{
    char *text = tl_own(ctx, json_dumps(value, flags | JSON_ENCODE_ANY), free);
    tl_check(ctx, text, "a name or path is not valid UTF-8; rename it");
    return text ? text : tl_format(ctx, "null");
}

const char *tl_json_spelling(tl_ctx *ctx, const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : tl_json_text(ctx, value, 0);
}

void tl_json_write(tl_ctx *ctx, const char *path, const json_t *value)
{
    char *text = tl_format(ctx, "%s\n", tl_json_text(ctx, value, JSON_INDENT(1)));
    tl_file_write(ctx, path, text, strlen(text));
}

json_t *tl_json_at(const json_t *root, const char *path)
{
    for (;;) {
        size_t length = strcspn(path, ".");
        json_t *child = json_object_getn(root, path, length);
        if (!child || !path[length])
            return json_is_null(child) ? NULL : child;
        root = child;
        path += length + 1;
    }
}

const char *tl_json_string(const json_t *root, const char *path, const char *otherwise)
{
    const char *text = json_string_value(tl_json_at(root, path));
    return text ? text : otherwise;
}

double tl_json_number(const json_t *root, const char *path, double otherwise)
{
    const json_t *value = tl_json_at(root, path);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

int tl_json_int(const json_t *root, const char *path, int otherwise)
{
    double value = tl_json_number(root, path, NAN);
    return fabs(value) <= INT_MAX && value == floor(value) ? (int)value : otherwise;
}

bool tl_json_has(const json_t *list, const char *text)
{
    if (json_is_string(list))
        return strcmp(json_string_value(list), text) == 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (item && strcmp(item, text) == 0)
            return true;
    }
    return false;
}

json_t *tl_json_real(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

void tl_json_put(json_t *root, const char *path, json_t *value)
{
    size_t length = strcspn(path, ".");
    if (!path[length]) {
        json_object_set_new(root, path, value);
        return;
    }

    if (!json_is_object(json_object_getn(root, path, length)))
        json_object_setn_new(root, path, length, json_object());
    tl_json_put(json_object_getn(root, path, length), path + length + 1, value);
}
