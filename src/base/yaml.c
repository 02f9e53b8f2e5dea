#include "base/yaml.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <yaml.h>

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 32, MAX_VALUES = 20000, MAX_TEXT = 4096, MAX_ANCHORS = 1000 };

typedef struct {
    yaml_document_t document;
    json_t *settings;
    tl_yaml_is_whole *is_whole; /* may be NULL */
    size_t n_values;
} reader;

/* The remedy for a syntax error. Text that was copied from a page brings no-break spaces or Markdown's
 * fences. */
static const char *advice(const char *text, size_t size)
{
    if (memmem(text, size, "\xc2\xa0", 2))
        return "replace its no-break spaces with plain ones";
    if (memmem(text, size, "```", 3))
        return "remove the lines with ```";
    return "check the brackets, and indent with spaces";
}

static void report_syntax(tl_ctx *ctx, const yaml_parser_t *parser, const char *text, size_t size)
{
    if (parser->error == YAML_READER_ERROR)
        tl_fail_usage(ctx, "byte %zu: %s; save the recipe as UTF-8 text", parser->problem_offset + 1,
                      parser->problem);
    else
        tl_fail_usage(ctx, "line %zu: %s; %s", parser->problem_mark.line + 1, parser->problem,
                      advice(text, size));
}

typedef struct {
    int depth, documents, anchors; /* aliases count as anchors too */
} structure;

static void count_event(structure *seen, const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_MAPPING_START_EVENT:
        seen->documents += seen->depth == 0;
        seen->anchors += event->data.mapping_start.anchor != NULL;
        seen->depth++;
        break;
    case YAML_SEQUENCE_START_EVENT:
        seen->anchors += event->data.sequence_start.anchor != NULL;
        seen->depth++;
        break;
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
        seen->depth--;
        break;
    case YAML_SCALAR_EVENT:
        seen->anchors += event->data.scalar.anchor != NULL;
        break;
    case YAML_ALIAS_EVENT:
        seen->anchors++;
        break;
    default:
        break;
    }
}

/* The loader's time grows with the square of the depth and of the anchors, so those are counted first. */
static void check_structure(tl_ctx *ctx, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);

    structure seen = {0};
    bool ended = false;
    while (tl_ok(ctx) && !ended) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            report_syntax(ctx, &parser, text, size);
            break;
        }

        count_event(&seen, &event);
        if (seen.depth > MAX_DEPTH || seen.anchors > MAX_ANCHORS || seen.documents > 1)
            tl_fail_usage(
                ctx, "line %zu: a recipe is one document, nested at most %d deep, with at most %d aliases",
                event.start_mark.line + 1, MAX_DEPTH, MAX_ANCHORS);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
}

json_t *tl_yaml_plain(const char *text)
{
    return !*text || tl_among(text, "~ null Null NULL None") ? json_null() : json_string_nocheck(text);
}

static const yaml_node_t *node_at(reader *r, int index)
{
    return yaml_document_get_node(&r->document, index);
}

static const char *scalar_text(tl_ctx *ctx, reader *r, const yaml_node_t *node)
{
    r->n_values++;
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.length > MAX_TEXT || r->n_values > MAX_VALUES)
        tl_fail_usage(ctx, "line %zu: expected a single value here (the limits are %d values of %d bytes)",
                      node->start_mark.line + 1, MAX_VALUES, MAX_TEXT);
    return tl_ok(ctx) ? (const char *)node->data.scalar.value : "";
}

/* Returns a new reference to the value of a scalar, of a list of scalars, or of an empty mapping. */
static json_t *leaf_value(tl_ctx *ctx, reader *r, const yaml_node_t *node)
{
    if (node->type == YAML_MAPPING_NODE)
        return json_null();
    if (node->type == YAML_SCALAR_NODE) {
        const char *text = scalar_text(ctx, r, node);
        return node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE ? tl_yaml_plain(text) : json_string(text);
    }

    json_t *list = json_array();
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++)
        json_array_append_new(list, tl_yaml_plain(scalar_text(ctx, r, node_at(r, *item))));
    return list;
}

/* Where a node stands in the document. */
typedef struct {
    const char *key; /* dotted; "" for the whole document */
    int depth;
    bool merged; /* a merge key ("<<") brought it in, so it gives way to a value that is set already */
} place;

static place within(place outer, const char *key)
{
    return (place){.key = key, .depth = outer.depth + 1, .merged = outer.merged};
}

static void flatten(tl_ctx *ctx, reader *r, place at, const yaml_node_t *node);

static json_t *tree_of(tl_ctx *ctx, reader *r, const yaml_node_t *node, int depth);

static bool stays_whole(const reader *r, place at, const yaml_node_t *node)
{
    return node->type != YAML_SCALAR_NODE && r->is_whole && r->is_whole(at.key);
}

static void set_leaf(tl_ctx *ctx, reader *r, place at, const yaml_node_t *node)
{
    json_t *value = tl_json_own(ctx, stays_whole(r, at, node) ? tree_of(ctx, r, node, at.depth)
                                                              : leaf_value(ctx, r, node));
    size_t line = node->start_mark.line + 1;
    if (!*at.key) {
        if (!json_is_null(value))
            tl_fail_usage(ctx, "line %zu: expected 'key: value' lines", line);
    } else if (!json_object_get(r->settings, at.key)) {
        json_object_set_nocheck(r->settings, at.key, value);
    } else if (!at.merged) {
        tl_fail_usage(ctx, "line %zu: %s is set twice; remove one", line, at.key);
    }
}

/* The entries of a list of stages are named by their numbers, from 1 on. */
static void flatten_stages(tl_ctx *ctx, reader *r, place at, const yaml_node_t *list)
{
    const yaml_node_item_t *first = list->data.sequence.items.start;
    for (const yaml_node_item_t *item = first; item < list->data.sequence.items.top; item++)
        flatten(ctx, r, within(at, tl_format(ctx, "stages.%td", item - first + 1)), node_at(r, *item));
}

/* The mapping's own keys come first, so that they win over those that it merges in. */
static void flatten_mapping(tl_ctx *ctx, reader *r, place at, const yaml_node_t *mapping)
{
    const yaml_node_pair_t *first = mapping->data.mapping.pairs.start, *end = mapping->data.mapping.pairs.top;
    for (const yaml_node_pair_t *pair = first; tl_ok(ctx) && pair < end; pair++) {
        const char *name = scalar_text(ctx, r, node_at(r, pair->key));
        if (tl_equal(name, "<<"))
            continue;
        const char *key = tl_format(ctx, "%.*s%s%s", MAX_TEXT, at.key, *at.key ? "." : "", name);
        flatten(ctx, r, within(at, key), node_at(r, pair->value));
    }

    place merged = {.key = at.key, .depth = at.depth + 1, .merged = true};
    for (const yaml_node_pair_t *pair = first; tl_ok(ctx) && pair < end; pair++)
        if (tl_equal(scalar_text(ctx, r, node_at(r, pair->key)), "<<"))
            flatten(ctx, r, merged, node_at(r, pair->value));
}

/* Counts the node. Returns false after an error. */
static bool may_enter(tl_ctx *ctx, reader *r, const yaml_node_t *node, int depth)
{
    r->n_values++;
    if (depth > MAX_DEPTH || r->n_values > MAX_VALUES)
        tl_fail_usage(ctx, "line %zu: its aliases repeat too much, or refer to themselves",
                      node->start_mark.line + 1);
    return tl_ok(ctx);
}

static void flatten(tl_ctx *ctx, reader *r, place at, const yaml_node_t *node)
{
    if (!may_enter(ctx, r, node, at.depth))
        return;

    if (node->type == YAML_SEQUENCE_NODE && strcasecmp(at.key, "stages") == 0)
        flatten_stages(ctx, r, at, node);
    else if (node->type == YAML_MAPPING_NODE && !stays_whole(r, at, node) &&
             node->data.mapping.pairs.start != node->data.mapping.pairs.top)
        flatten_mapping(ctx, r, at, node);
    else
        set_leaf(ctx, r, at, node);
}

/* If it returns true, the caller deletes the reader's document. */
static bool load(tl_ctx *ctx, reader *r, const char *text, size_t size)
{
    check_structure(ctx, text, size);
    if (!tl_ok(ctx))
        return false;

    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    bool loaded = yaml_parser_load(&parser, &r->document);
    if (!loaded)
        tl_fail_usage(ctx, "line %zu: %s", parser.problem_mark.line + 1, parser.problem);
    yaml_parser_delete(&parser);
    return loaded;
}

void tl_yaml_add(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size)
{
    tl_yaml_add_with(ctx, settings, prefix, text, size, NULL);
}

void tl_yaml_add_with(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size,
                      tl_yaml_is_whole *is_whole)
{
    reader r = {.settings = settings, .is_whole = is_whole};
    if (!load(ctx, &r, text, size))
        return;
    const yaml_node_t *root = yaml_document_get_root_node(&r.document);
    if (root)
        flatten(ctx, &r, (place){.key = prefix}, root);
    yaml_document_delete(&r.document);
}

/* Returns a new reference to a decimal number, whose digits underscores may part; NULL for any other text. */
static json_t *plain_number(const char *text)
{
    char digits[64];
    if (strlen(text) >= sizeof digits || *text == '_' || text[strspn(text, "+-0123456789.eE_")])
        return NULL;
    size_t length = 0;
    for (const char *c = text; *c; c++)
        if (*c != '_')
            digits[length++] = *c;
    digits[length] = '\0';

    char *end;
    errno = 0;
    long long whole = strtoll(digits, &end, 10);
    if (!*end && errno == 0)
        return json_integer(whole);
    double real = strtod(digits, &end);
    return !*end && isfinite(real) ? json_real(real) : NULL;
}

static json_t *typed_scalar(tl_ctx *ctx, reader *r, const yaml_node_t *node)
{
    const char *text = scalar_text(ctx, r, node);
    if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return json_string_nocheck(text);
    if (tl_among(text, "true True TRUE yes Yes YES on On ON"))
        return json_true();
    if (tl_among(text, "false False FALSE no No NO off Off OFF"))
        return json_false();
    json_t *number = *text ? plain_number(text) : NULL;
    return number ? number : tl_yaml_plain(text);
}

static json_t *tree_of_mapping(tl_ctx *ctx, reader *r, const yaml_node_t *node, int depth)
{
    json_t *mapping = json_object();
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         tl_ok(ctx) && pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = node_at(r, pair->key);
        const char *name = scalar_text(ctx, r, key);
        if (json_object_get(mapping, name))
            tl_fail_usage(ctx, "line %zu: %s is set twice; remove one", key->start_mark.line + 1, name);
        json_object_set_new_nocheck(mapping, name, tree_of(ctx, r, node_at(r, pair->value), depth + 1));
    }

    /* A merge key has a mapping or a list of mappings, whose values give way to those that are set already.
     */
    json_t *merged = json_incref(json_object_get(mapping, "<<"));
    json_object_del(mapping, "<<");
    json_object_update_missing(mapping, merged);
    for (size_t i = 0; i < json_array_size(merged); i++)
        json_object_update_missing(mapping, json_array_get(merged, i));
    json_decref(merged);
    return mapping;
}

/* Returns a new reference. */
static json_t *tree_of(tl_ctx *ctx, reader *r, const yaml_node_t *node, int depth)
{
    if (node->type == YAML_SCALAR_NODE)
        return typed_scalar(ctx, r, node);
    if (!may_enter(ctx, r, node, depth))
        return json_null();
    if (node->type == YAML_MAPPING_NODE)
        return tree_of_mapping(ctx, r, node, depth);

    json_t *list = json_array();
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         tl_ok(ctx) && item < node->data.sequence.items.top; item++)
        json_array_append_new(list, tree_of(ctx, r, node_at(r, *item), depth + 1));
    return list;
}

json_t *tl_yaml_tree(tl_ctx *ctx, const char *text, size_t size)
{
    reader r = {0};
    if (!load(ctx, &r, text, size))
        return NULL;
    const yaml_node_t *root = yaml_document_get_root_node(&r.document);
    json_t *tree = tl_json_own(ctx, root ? tree_of(ctx, &r, root, 0) : json_null());
    yaml_document_delete(&r.document);
    return tl_ok(ctx) ? tree : NULL;
}

json_t *tl_yaml_read_tree(tl_ctx *ctx, const char *path)
{
    size_t size;
    const char *text = tl_file_read(ctx, path, MAX_BYTES, &size);

    tl_scope scope = tl_scope_labelled(ctx, path);
    json_t *tree = text ? tl_yaml_tree(ctx, text, size) : NULL;
    tl_scope_merge(ctx, scope);
    return tree;
}

json_t *tl_yaml_read(tl_ctx *ctx, const char *path)
{
    return tl_yaml_read_with(ctx, path, NULL);
}

json_t *tl_yaml_read_with(tl_ctx *ctx, const char *path, tl_yaml_is_whole *is_whole)
{
    size_t size;
    const char *text = tl_file_read(ctx, path, MAX_BYTES, &size);

    tl_scope scope = tl_scope_labelled(ctx, path);
    json_t *flat = tl_json_own(ctx, json_object());
    if (text && tl_require(ctx, size > 0, "the file is empty; save it again, or leave it out"))
        tl_yaml_add_with(ctx, flat, "", text, size, is_whole);
    tl_scope_merge(ctx, scope);
    return flat;
}

bool tl_yaml_has_suffix(const char *path)
{
    return strcasecmp(tl_last_part(path), "yaml") == 0 || strcasecmp(tl_last_part(path), "yml") == 0;
}

static const char *yaml_key(tl_ctx *ctx, const char *key, size_t length)
{
    const char *text = tl_format(ctx, "%.*s", (int)length, key);
    bool plain = length > 0 &&
                 strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == length;
    return plain ? text : tl_json_text(ctx, tl_json_own(ctx, json_string(text)), 0);
}

/* A real has 15 digits, unless it needs more to be read back exactly. */
static const char *yaml_value(tl_ctx *ctx, const json_t *value)
{
    const char *text = tl_json_text(ctx, value, JSON_REAL_PRECISION(15));
    if (!json_is_real(value))
        return text;
    if (strtod(text, NULL) != json_real_value(value))
        text = tl_json_text(ctx, value, 0);

    /* Readers of YAML 1.1 take 1e-4 for a string, and 1.0e-4 for a number. */
    const char *exponent = strchr(text, 'e');
    if (exponent && !strchr(text, '.'))
        return tl_format(ctx, "%.*s.0%s", (int)(exponent - text), text, exponent);
    return text;
}

/* Writes one setting, after the headings of those of its sections that the previous key was not in. */
static void write_setting(tl_ctx *ctx, FILE *out, const char *key, const json_t *value, const char *previous)
{
    int indent = 0;
    const char *part = key;
    for (const char *dot = strchr(part, '.'); dot; dot = strchr(part, '.')) {
        bool is_new_section = strncmp(key, previous, (size_t)(dot + 1 - key)) != 0;
        if (is_new_section)
            fprintf(out, "%*s%s:\n", indent, "", yaml_key(ctx, part, (size_t)(dot - part)));
        part = dot + 1;
        indent += 2;
    }
    fprintf(out, "%*s%s: %s\n", indent, "", yaml_key(ctx, part, strlen(part)), yaml_value(ctx, value));
}

char *tl_yaml_text(tl_ctx *ctx, const json_t *settings)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort(); /* out of memory */

    const char *key, *previous = "";
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        write_setting(ctx, out, key, value, previous);
        previous = key;
    }

    fclose(out);
    return tl_own(ctx, text, free);
}
