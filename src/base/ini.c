#include "base/ini.h"

#include "base/file.h"
#include "base/text.h"

#include <unistd.h>

enum { MAX_BYTES = 1 << 20, MAX_NAME = 256 };

static json_t *section_named(json_t *sections, const char *name)
{
    if (!json_object_get(sections, name))
        json_object_set_new_nocheck(sections, name, json_object());
    return json_object_get(sections, name);
}

json_t *tl_ini_parse(tl_ctx *ctx, const char *text)
{
    json_t *sections = tl_json_own(ctx, json_object()), *section = NULL;
    tl_scope scope = tl_scope_open(ctx);
    const char *outer = NULL, *unmarked = tl_after(text, "\xef\xbb\xbf");
    size_t outer_indent = 0;
    for (char *rest = tl_format(ctx, "%s", unmarked ? unmarked : text); rest;) {
        const char *written = strsep(&rest, "\r\n");
        size_t indent = strspn(written, " \t");
        char *line = tl_trim(ctx, written), *separator = strpbrk(line, "=:");
        if (*line == '[') {
            line[strcspn(line, "]")] = '\0';
            section = section_named(sections, line + 1);
            outer = NULL;
        } else if (separator && *line != '#' && *line != ';') {
            *separator = '\0';
            const char *key = tl_lower(ctx, tl_trim(ctx, line)), *value = tl_trim(ctx, separator + 1);
            if (outer && indent > outer_indent) {
                key = tl_format(ctx, "%.*s.%s", MAX_NAME, outer, key);
            } else {
                outer = *value ? NULL : key;
                outer_indent = indent;
            }
            json_object_set_new_nocheck(section, key, json_string_nocheck(value));
        }
    }
    tl_scope_close(ctx, scope);
    return sections;
}

json_t *tl_ini_read(tl_ctx *ctx, const char *path)
{
    size_t size;
    bool readable = tl_path_is_file(path) && access(path, R_OK) == 0;
    const char *text = readable ? tl_file_read(ctx, path, MAX_BYTES, &size) : NULL;
    return tl_ini_parse(ctx, text ? text : "");
}

const char *tl_ini_value(const json_t *section, const char *key)
{
    const char *value = json_string_value(json_object_get(section, key));
    return value && *value ? value : NULL;
}
