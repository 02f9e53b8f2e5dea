#include "producers/tables.h"

#include "base/date.h"
#include "base/file.h"
#include "base/lists.h"
#include "base/yaml.h"
#include "producers/built_in.h"

#include <pthread.h>
#include <stdlib.h>
#include <zlib.h>

enum { MAX_SITE_TABLES = 256, MAX_TABLE_BYTES = 1 << 20, MAX_NAME = 64, MAX_PARTS = 16 };

/* Values. Each of these functions takes NULL for an absent one, and then returns NULL or zero. */

static void check_keys(tl_ctx *ctx, const json_t *mapping, const char *what, const char *keys)
{
    tl_check(ctx, json_is_object(mapping), "%s must be a mapping, with some of the keys: %s", what, keys);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)mapping, key, value)
        tl_check(ctx, tl_among(key, keys), "%s has the key '%.100s'; give only these: %s", what, key, keys);
}

/* YAML takes 11.250 for the number 11.25, and "no" for false, so such values need quotes. */
static const char *text_of(tl_ctx *ctx, const json_t *value, const char *key)
{
    if (!value || !tl_require(ctx, json_is_string(value) || json_is_integer(value),
                              "%.100s needs a text or a whole number; put any other value in quotes", key))
        return NULL;
    return tl_json_spelling(ctx, value);
}

/* One text counts as a list of it. */
static json_t *texts_of(tl_ctx *ctx, const json_t *value, const char *key)
{
    if (!value)
        return NULL;
    json_t *texts = tl_json_own(ctx, json_array());
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const char *text = text_of(ctx, json_is_array(value) ? json_array_get(value, i) : value, key);
        if (text)
            json_array_append_new(texts, json_string(text));
    }
    return texts;
}

/* Names go into lists with commas, into recipes and into the files of forecasts. */
static const char *checked_name(tl_ctx *ctx, const char *name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    if (name)
        tl_check(ctx, *name && strlen(name) <= MAX_NAME && !name[strspn(name, allowed)],
                 "'%.100s' is no name of a variable; give up to %d letters, digits and underscores", name,
                 MAX_NAME);
    return name;
}

static const json_t *condition_of(tl_ctx *ctx, const json_t *value, const char *what)
{
    if (!value)
        return NULL;
    json_t *alternatives = tl_json_own(ctx, json_array());
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        const json_t *given = json_is_array(value) ? json_array_get(value, i) : value;
        tl_check(ctx, json_object_size(given) > 0,
                 "%s needs a mapping such as {centre: 99}, or a list of those", what);

        json_t *alternative = json_object(), *patterns;
        const char *key;
        json_object_foreach ((json_t *)given, key, patterns)
            json_object_set(alternative, key, texts_of(ctx, patterns, key));
        json_array_append_new(alternatives, alternative);
    }
    return alternatives;
}

/* The effects of a rule */

static const tl_level *level_of(tl_ctx *ctx, const char *text)
{
    if (!text)
        return NULL;
    tl_level *level = TL_NEW(ctx, tl_level, 1);
    if (tl_among(text, "surface sea")) {
        level->label = text;
        return level;
    }

    char *unit;
    level->value = strtod(text, &unit);
    unit += strspn(unit, " ");
    level->kind = tl_equal(unit, "m") ? TL_HEIGHT_LEVEL : TL_PRESSURE_LEVEL;
    tl_check(ctx, tl_among(unit, "m hPa") && level->value > 0 && level->value < 1e5,
             "level is '%.100s'; give surface, sea, a height such as 2m, or a pressure such as 850hPa", text);
    return level;
}

static const tl_process *process_of(tl_ctx *ctx, const char *text)
{
    static const tl_process processes[] = {TL_SUM, TL_MEAN, TL_MAXIMUM, TL_MINIMUM};
    for (size_t i = 0; text && i < TL_COUNT(processes); i++)
        if (tl_equal(text, tl_process_names[processes[i]]))
            return &processes[i];
    tl_check(ctx, !text, "process is '%.100s'; give accumulation, average, maximum or minimum", text);
    return NULL;
}

static int64_t period_of(tl_ctx *ctx, const char *text)
{
    if (!text)
        return 0;
    if (tl_among(text, "start day"))
        return tl_equal(text, "start") ? TL_SINCE_START : TL_SINCE_MIDNIGHT;
    int64_t seconds = tl_duration_parse(text);
    tl_check(ctx, seconds > 0 && seconds <= INT32_MAX,
             "period is '%.100s'; give a duration such as 1h, or start, or day", text);
    return seconds;
}

static tl_vector_axes axes_of(tl_ctx *ctx, const char *text)
{
    if (!text)
        return TL_AXES_AS_STATED;
    tl_check(ctx, tl_among(text, "grid earth"), "winds is '%.100s'; give grid or earth", text);
    return tl_equal(text, "grid") ? TL_AXES_OF_GRID : TL_AXES_OF_EARTH;
}

static tl_saturation saturation_of(tl_ctx *ctx, const char *text)
{
    tl_saturation saturation = tl_saturation_named(text ? text : "");
    tl_check(ctx, !text || saturation, "saturation is '%.100s'; give water, mixed or ice", text);
    return saturation;
}

static int centre_of(tl_ctx *ctx, const json_t *value)
{
    json_int_t centre = json_integer_value(value);
    tl_check(ctx, !value || (centre > 0 && centre < 255),
             "definitions needs the number of a centre, such as 233");
    return tl_ok(ctx) ? (int)centre : 0;
}

static const json_t *rename_of(tl_ctx *ctx, const json_t *given)
{
    if (!given || !tl_require(ctx, json_is_object(given), "rename needs a mapping such as {T_G: skt}"))
        return NULL;
    json_t *rename = tl_json_own(ctx, json_object()), *value;
    const char *old_name;
    json_object_foreach ((json_t *)given, old_name, value) {
        const char *name = checked_name(ctx, text_of(ctx, value, old_name));
        if (name)
            json_object_set_new(rename, tl_lower(ctx, old_name), json_string(name));
    }
    return rename;
}

static const char *text_at(tl_ctx *ctx, const json_t *mapping, const char *key)
{
    return text_of(ctx, json_object_get(mapping, key), key);
}

static tl_producer_rule rule_of(tl_ctx *ctx, const json_t *given)
{
    check_keys(ctx, given, "it",
               "when unless name rename level units process period winds saturation height_axis definitions");
    tl_producer_rule rule = {.when = condition_of(ctx, json_object_get(given, "when"), "when"),
                             .unless = condition_of(ctx, json_object_get(given, "unless"), "unless"),
                             .rename = rename_of(ctx, json_object_get(given, "rename"))};
    rule.habit = (tl_habit){.parameter = checked_name(ctx, text_at(ctx, given, "name")),
                            .units = text_at(ctx, given, "units"),
                            .level = level_of(ctx, text_at(ctx, given, "level")),
                            .process = process_of(ctx, text_at(ctx, given, "process")),
                            .period = period_of(ctx, text_at(ctx, given, "period")),
                            .axes = axes_of(ctx, text_at(ctx, given, "winds")),
                            .saturation = saturation_of(ctx, text_at(ctx, given, "saturation")),
                            .height_axis = text_at(ctx, given, "height_axis"),
                            .centre = centre_of(ctx, json_object_get(given, "definitions"))};

    tl_check(ctx, !rule.habit.parameter || (rule.when && !rule.rename),
             "name needs when, which says what gets the name, and cannot stand beside rename");
    return rule;
}

/* The parts of a table */

static void read_rules(tl_ctx *ctx, const json_t *rules, tl_producer_table *table)
{
    tl_check(ctx, !rules || json_is_array(rules), "fields must be a list, with a dash before each rule");
    table->n_rules = json_array_size(rules);
    table->rules = TL_NEW(ctx, tl_producer_rule, table->n_rules);
    for (size_t i = 0; tl_ok(ctx) && i < table->n_rules; i++) {
        tl_scope scope = tl_scope_labelled(ctx, tl_format(ctx, "rule %zu under fields", i + 1));
        table->rules[i] = rule_of(ctx, json_array_get(rules, i));
        tl_scope_merge(ctx, scope);
    }
}

/* Returns an object from each name in lower case to its parameter. */
static const json_t *names_of(tl_ctx *ctx, const json_t *tree, const char *key)
{
    const json_t *given = json_object_get(tree, key);
    if (!given || !tl_require(ctx, json_is_object(given), "%s needs a mapping such as {2t: [t2m, tas]}", key))
        return NULL;

    json_t *parameters = tl_json_own(ctx, json_object()), *value;
    const char *parameter;
    json_object_foreach ((json_t *)given, parameter, value) {
        const json_t *names = texts_of(ctx, value, checked_name(ctx, parameter));
        for (size_t i = 0; i < json_array_size(names); i++)
            json_object_set_new(parameters, tl_lower(ctx, json_string_value(json_array_get(names, i))),
                                json_string(parameter));
    }
    return parameters;
}

static const json_t *sums_of(tl_ctx *ctx, const json_t *given)
{
    if (!given || !tl_require(ctx, json_is_array(given), "sums must be a list, with a dash before each"))
        return NULL;

    json_t *sums = tl_json_own(ctx, json_array());
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(given); i++) {
        const json_t *sum = json_array_get(given, i);
        check_keys(ctx, sum, "an entry of sums", "name parts optional");
        const char *name = checked_name(ctx, text_at(ctx, sum, "name"));
        json_t *parts = texts_of(ctx, json_object_get(sum, "parts"), "parts");
        json_t *optional = texts_of(ctx, json_object_get(sum, "optional"), "optional");
        size_t count = json_array_size(parts) + json_array_size(optional);
        if (tl_require(ctx, name && json_array_size(parts) > 0 && count <= MAX_PARTS,
                       "an entry of sums needs a name and from 1 to %d parts", MAX_PARTS))
            json_array_append_new(
                sums, json_pack("{ss sO sO*}", "name", name, "parts", parts, "optional", optional));
    }
    return sums;
}

tl_producer_table tl_producer_table_parse(tl_ctx *ctx, const char *name, const char *text, size_t size)
{
    tl_producer_table table = {.name = name};
    const json_t *tree = tl_yaml_tree(ctx, text, size);
    /* A file that has only comments says nothing, and so switches off a built-in table of its name. */
    if (!tree || json_is_null(tree))
        return table;

    check_keys(ctx, tree, "the table", "when fields spellings standard_names sums");
    table.when = condition_of(ctx, json_object_get(tree, "when"), "when");
    table.spellings = names_of(ctx, tree, "spellings");
    table.standard_names = names_of(ctx, tree, "standard_names");
    table.sums = sums_of(ctx, json_object_get(tree, "sums"));
    read_rules(ctx, json_object_get(tree, "fields"), &table);
    return tl_ok(ctx) ? table : (tl_producer_table){.name = name};
}

/* All tables */

/* The files that TL_PRODUCERS names, itself or by their folders. */
static tl_paths site_files(tl_ctx *ctx)
{
    tl_paths files = {.items = TL_NEW(ctx, char *, MAX_SITE_TABLES)};
    tl_words entries = tl_split(ctx, tl_environment("TL_PRODUCERS"), ":");
    for (size_t e = 0; tl_ok(ctx) && e < entries.count; e++) {
        char *path = tl_path_absolute(ctx, NULL, entries.items[e]);
        bool is_folder = tl_path_is_folder(path);
        tl_paths found = is_folder ? tl_path_glob(ctx, path, "*") : (tl_paths){.items = &path, .count = 1};
        for (size_t i = 0; i < found.count; i++)
            if ((!is_folder || tl_yaml_has_suffix(found.items[i])) &&
                tl_require(ctx, files.count < MAX_SITE_TABLES, "there are over %d tables", MAX_SITE_TABLES))
                files.items[files.count++] = found.items[i];
    }
    return files;
}

static void add_site_table(tl_ctx *ctx, tl_producer_tables *tables, const char *path)
{
    size_t size = 0;
    const char *text = tl_file_read(ctx, path, MAX_TABLE_BYTES, &size);
    if (!tl_ok(ctx))
        return;
    char *name = tl_path_name(ctx, path), *dot = strrchr(name, '.');
    if (dot)
        *dot = '\0';

    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_producer_table table = tl_producer_table_parse(ctx, name, text, size);
    tl_scope_merge(ctx, scope);
    table.of_site = true;

    for (tl_producer_table *earlier = tables->items; earlier < tables->items + tables->count; earlier++)
        if (!earlier->of_site && tl_equal(earlier->name, name))
            *earlier = (tl_producer_table){.name = name};
    tables->items[tables->count++] = table;
    tables->site_crc = crc32_z(tables->site_crc, (const Bytef *)text, size);
}

/* The built-in tables are read once, and last as long as the process. */
static tl_ctx built_in_owner;
static tl_producer_tables built_in;

static void read_built_in(void)
{
    size_t count = 0;
    while (tl_built_in_tables[count].name)
        count++;
    built_in.items = TL_NEW(&built_in_owner, tl_producer_table, count);
    for (const tl_built_in_table *t = tl_built_in_tables; t->name; t++)
        built_in.items[built_in.count++] =
            tl_producer_table_parse(&built_in_owner, t->name, t->text, strlen(t->text));
}

tl_producer_tables tl_producer_tables_load(tl_ctx *ctx)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_built_in);
    tl_check(ctx, tl_ok(&built_in_owner), "a built-in table of producers is damaged: %s",
             built_in_owner.message);

    tl_scope scope = tl_scope_labelled(ctx, "TL_PRODUCERS");
    tl_paths files = site_files(ctx);
    tl_producer_tables tables = built_in;
    if (files.count > 0) {
        tables.items = TL_NEW(ctx, tl_producer_table, built_in.count + files.count);
        memcpy(tables.items, built_in.items, built_in.count * sizeof *tables.items);
    }
    for (size_t i = 0; tl_ok(ctx) && i < files.count; i++)
        add_site_table(ctx, &tables, files.items[i]);
    tl_scope_merge(ctx, scope);
    return tl_ok(ctx) ? tables : built_in;
}
