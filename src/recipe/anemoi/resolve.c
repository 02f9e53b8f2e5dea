#include "recipe/anemoi/resolve.h"

#include "base/lists.h"
#include "base/text.h"
#include "base/yaml.h"

#include <stdlib.h>

enum { MAX_DEPTH = 64, MAX_VALUES = 200000, MAX_TEXT = 4096 };

typedef struct {
    tl_ctx *ctx;
    const json_t *root;
    tl_resolve_reach reach;
    size_t n_values;
    int depth;
} resolver;

/* These return a new reference, or NULL if there is no such value. `path` is the dotted place of the value.
 */
static json_t *resolve(resolver *r, const json_t *value, const char *path);
static json_t *resolve_text(resolver *r, const char *text, const char *path);

static bool has_interpolation(const json_t *value)
{
    return json_is_string(value) && strstr(json_string_value(value), "${");
}

bool tl_resolve_is_open(const json_t *value)
{
    return has_interpolation(value) || (json_is_string(value) && tl_json_has(value, "???"));
}

/* Counts a value and a level of nesting. If this returns true, the caller lowers the depth when it is done.
 */
static bool enter(resolver *r, const char *path)
{
    r->n_values++;
    if (r->depth >= MAX_DEPTH || r->n_values > MAX_VALUES)
        tl_fail_usage(r->ctx, "%.200s: its interpolations refer to themselves, or repeat too much", path);
    r->depth += tl_ok(r->ctx);
    return tl_ok(r->ctx);
}

static const char *within(tl_ctx *ctx, const char *path, const char *key)
{
    return tl_format(ctx, "%.*s%s%.200s", MAX_TEXT, path, *path ? "." : "", key);
}

/* Each leading dot of a reference goes one level up from the value that has it. */
static const char *absolute(tl_ctx *ctx, const char *reference, const char *path)
{
    if (*reference != '.')
        return reference;
    char *parent = tl_format(ctx, "%s", path);
    for (; *reference == '.'; reference++)
        *(strrchr(parent, '.') ? strrchr(parent, '.') : parent) = '\0';
    return within(ctx, parent, reference);
}

/* The way to a value may lead through another interpolation. */
static json_t *look_up(resolver *r, const char *reference)
{
    tl_words keys = tl_split(r->ctx, reference, ".[]");
    const json_t *node = keys.count > 0 ? r->root : NULL;
    const char *path = "";
    for (size_t k = 0; node && k < keys.count; k++) {
        if (has_interpolation(node))
            node = tl_json_own(r->ctx, resolve(r, node, path));
        const char *key = keys.items[k];
        bool is_index = json_is_array(node) && key[strspn(key, "0123456789")] == '\0';
        node = is_index ? json_array_get(node, strtoul(key, NULL, 10)) : json_object_get(node, key);
        path = within(r->ctx, path, key);
    }
    return node ? resolve(r, node, path) : NULL;
}

/* What a text means in YAML, such as a number or null. */
static json_t *decode(tl_ctx *ctx, const char *text)
{
    if (!tl_ok(ctx))
        return NULL;
    json_t *value = tl_yaml_tree(ctx, text, strlen(text));
    tl_recover(ctx); /* The message might quote a secret. */
    return json_incref(value);
}

static json_t *from_environment(tl_ctx *ctx, const char *arguments)
{
    const char *comma = strchr(arguments, ',');
    const char *name = tl_trim(ctx, tl_format(ctx, "%.*s", (int)strcspn(arguments, ","), arguments));
    const char *value = tl_environment(name);
    if (value)
        return json_string(value);
    return comma ? decode(ctx, comma + 1) : NULL;
}

/* `expression` is what stands between ${ and }. */
static json_t *evaluate(resolver *r, const char *expression, const char *path)
{
    const char *encoded = tl_after(expression, "oc.decode:");
    json_t *inner = tl_json_own(r->ctx, resolve_text(r, encoded ? encoded : expression, path));
    if (!json_is_string(inner))
        return encoded ? json_incref(inner) : NULL;

    const char *text = tl_trim(r->ctx, json_string_value(inner));
    if (encoded)
        return decode(r->ctx, text);
    if (tl_after(text, "oc.env:") && r->reach == TL_WITH_ENVIRONMENT)
        return from_environment(r->ctx, tl_after(text, "oc.env:"));
    return strchr(text, ':') ? NULL : look_up(r, absolute(r->ctx, text, path));
}

/* The brace that closes the interpolation at `start`, or NULL. */
static const char *end_of(const char *start)
{
    int open = 0;
    for (const char *c = start + 1; *c; c++) {
        open += (*c == '{') - (*c == '}');
        if (open == 0)
            return c;
    }
    return NULL;
}

/* An interpolation that is the whole text keeps the type of its value. */
static json_t *substitute(resolver *r, const char *text, const char *path)
{
    tl_ctx *ctx = r->ctx;
    const char *done = "", *rest = text;
    for (const char *start = strstr(rest, "${"); start; start = strstr(rest, "${")) {
        const char *end = end_of(start);
        json_t *value =
            end ? evaluate(r, tl_format(ctx, "%.*s", (int)(end - start - 2), start + 2), path) : NULL;
        if (!value || (start == text && end[1] == '\0'))
            return value;

        tl_json_own(ctx, value);
        const char *spelt = tl_json_spelling(ctx, value);
        if (json_is_null(value) || tl_resolve_is_open(value) || strlen(done) + strlen(spelt) > MAX_TEXT)
            return NULL;
        done = tl_format(ctx, "%s%.*s%s", done, (int)(start - rest), rest, spelt);
        rest = end + 1;
    }
    return json_string(tl_format(ctx, "%s%s", done, rest));
}

static json_t *resolve_text(resolver *r, const char *text, const char *path)
{
    if (strlen(text) > MAX_TEXT || !enter(r, path))
        return NULL;
    tl_scope scope = tl_scope_open(r->ctx);
    json_t *value = substitute(r, text, path);
    tl_scope_close(r->ctx, scope);
    r->depth--;
    return value;
}

static json_t *resolve(resolver *r, const json_t *value, const char *path)
{
    if (has_interpolation(value)) {
        json_t *found = resolve_text(r, json_string_value(value), path);
        return found ? found : json_incref((json_t *)value);
    }
    if (!enter(r, path))
        return NULL;

    tl_scope scope = tl_scope_open(r->ctx);
    json_t *copy = json_copy((json_t *)value), *child;
    const char *key;
    json_object_foreach ((json_t *)value, key, child)
        json_object_set_new(copy, key, resolve(r, child, within(r->ctx, path, key)));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(
            copy, i, resolve(r, json_array_get(value, i), within(r->ctx, path, tl_format(r->ctx, "%zu", i))));
    tl_scope_close(r->ctx, scope);
    r->depth--;
    return copy;
}

json_t *tl_resolve_config(tl_ctx *ctx, const json_t *config, tl_resolve_reach reach)
{
    resolver r = {.ctx = ctx, .root = config, .reach = reach};
    json_t *copy = tl_json_own(ctx, resolve(&r, config, ""));
    return tl_ok(ctx) ? copy : NULL;
}
