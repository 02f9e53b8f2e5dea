#include "base/yaml.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <strings.h>
#include <yaml.h>

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 16, MAX_VALUES = 20000, MAX_TEXT = 4096 };

typedef struct {
    yaml_document_t document;
    json_t *settings;
    size_t n_values;
} reader;

/* Text that was copied from a page brings things that an editor does not show, or that are no YAML. */
static const char *advice(const char *text, size_t size)
{
    if (memmem(text, size, "\xc2\xa0", 2))
        return "replace its no-break spaces with plain ones";
    return memmem(text, size, "```", 3) ? "remove the lines with ```"
                                        : "check the brackets, and indent with spaces";
}

/* The loader's time grows with the square of the depth and of the anchors, so those are counted first. */
static void check_structure(tl_ctx *ctx, const char *text, size_t size)
{
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    int depth = 0, documents = 0, anchors = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; tl_ok(ctx) && type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            if (parser.error == YAML_READER_ERROR)
                tl_fail_usage(ctx, "byte %zu: %s; save the recipe as UTF-8 text", parser.problem_offset + 1,
                              parser.problem);
            else
                tl_fail_usage(ctx, "line %zu: %s; %s", parser.problem_mark.line + 1, parser.problem,
                              advice(text, size));
            break;
        }
        type = event.type;
        depth += (type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT) -
                 (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT);
        documents += depth == 1 && type == YAML_MAPPING_START_EVENT;
        anchors += type == YAML_ALIAS_EVENT || (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
                   (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor) ||
                   (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor);
        if (depth > MAX_DEPTH || anchors > 1000 || documents > 1)
            tl_fail_usage(
                ctx, "line %zu: a recipe is one document, nested at most %d deep, with at most 1000 aliases",
                event.start_mark.line + 1, MAX_DEPTH);
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
}

json_t *tl_yaml_plain(const char *text)
{
    return !*text || tl_among(text, "~ null Null NULL None") ? json_null() : json_string_nocheck(text);
}

static const char *scalar_text(tl_ctx *ctx, reader *r, const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.length > MAX_TEXT || ++r->n_values > MAX_VALUES)
        tl_fail_usage(ctx, "line %zu: expected a single value here (the limits are %d values of %d bytes)",
                      node->start_mark.line + 1, MAX_VALUES, MAX_TEXT);
    return tl_ok(ctx) ? (const char *)node->data.scalar.value : "";
}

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
        json_array_append_new(
            list, tl_yaml_plain(scalar_text(ctx, r, yaml_document_get_node(&r->document, *item))));
    return list;
}

/* What a merge key ("<<") brings in gives way to what is there. */
static void flatten(tl_ctx *ctx, reader *r, const char *key, const yaml_node_t *node, int depth, bool merged)
{
    if (depth > MAX_DEPTH || ++r->n_values > MAX_VALUES)
        tl_fail_usage(ctx, "line %zu: its aliases repeat too much, or refer to themselves",
                      node->start_mark.line + 1);
    if (!tl_ok(ctx))
        return;
    if (node->type == YAML_SEQUENCE_NODE && strcasecmp(key, "stages") == 0) {
        const yaml_node_item_t *first = node->data.sequence.items.start;
        for (const yaml_node_item_t *item = first; item < node->data.sequence.items.top; item++)
            flatten(ctx, r, tl_format(ctx, "stages.%td", item - first + 1),
                    yaml_document_get_node(&r->document, *item), depth + 1, merged);
        return;
    }
    if (node->type != YAML_MAPPING_NODE || node->data.mapping.pairs.start == node->data.mapping.pairs.top) {
        json_t *value = tl_json_own(ctx, leaf_value(ctx, r, node));
        bool present = json_object_get(r->settings, key);
        if (*key ? present && !merged : !json_is_null(value))
            tl_fail_usage(ctx, "line %zu: %s%s", node->start_mark.line + 1, key,
                          *key ? " is set twice; remove one" : "expected 'key: value' lines");
        else if (*key && !present)
            json_object_set_nocheck(r->settings, key, value);
        return;
    }
    for (int merges = 0; merges < 2; merges++) {
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             tl_ok(ctx) && pair < node->data.mapping.pairs.top; pair++) {
            const char *name = scalar_text(ctx, r, yaml_document_get_node(&r->document, pair->key));
            if (tl_equal(name, "<<") == merges)
                flatten(ctx, r,
                        merges ? key : tl_format(ctx, "%.*s%s%s", MAX_TEXT, key, *key ? "." : "", name),
                        yaml_document_get_node(&r->document, pair->value), depth + 1, merged || merges);
        }
    }
}

void tl_yaml_add(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size)
{
    check_structure(ctx, text, size);
    if (!tl_ok(ctx))
        return;
    reader r = {.settings = settings};
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    if (yaml_parser_load(&parser, &r.document)) {
        if (yaml_document_get_root_node(&r.document))
            flatten(ctx, &r, prefix, yaml_document_get_root_node(&r.document), 0, false);
        yaml_document_delete(&r.document);
    } else {
        tl_fail_usage(ctx, "line %zu: %s", parser.problem_mark.line + 1, parser.problem);
    }
    yaml_parser_delete(&parser);
}

json_t *tl_yaml_read(tl_ctx *ctx, const char *path)
{
    size_t size;
    const char *text = tl_file_read(ctx, path, MAX_BYTES, &size);
    tl_scope scope = tl_scope_labelled(ctx, path);
    json_t *flat = tl_json_own(ctx, json_object());
    if (text && tl_require(ctx, size > 0, "the file is empty; save it again, or leave it out"))
        tl_yaml_add(ctx, flat, "", text, size);
    tl_scope_merge(ctx, scope);
    return flat;
}

bool tl_is_yaml(const char *path)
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

/* YAML 1.1 readers take 1e-4 for a string unless it has a point. */
static const char *yaml_value(tl_ctx *ctx, const json_t *value)
{
    const char *text = tl_json_text(ctx, value, JSON_REAL_PRECISION(15));
    if (json_is_real(value) && strtod(text, NULL) != json_real_value(value))
        text = tl_json_text(ctx, value, 0);
    const char *exponent = json_is_real(value) && !strchr(text, '.') ? strchr(text, 'e') : NULL;
    return exponent ? tl_format(ctx, "%.*s.0%s", (int)(exponent - text), text, exponent) : text;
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
        int indent = 0;
        const char *part = key;
        for (const char *dot; (dot = strchr(part, '.')); part = dot + 1, indent += 2)
            if (strncmp(key, previous, (size_t)(dot + 1 - key)) != 0)
                fprintf(out, "%*s%s:\n", indent, "", yaml_key(ctx, part, (size_t)(dot - part)));
        fprintf(out, "%*s%s: %s\n", indent, "", yaml_key(ctx, part, strlen(part)), yaml_value(ctx, value));
        previous = key;
    }
    fclose(out);
    return tl_own(ctx, text, free);
}
