#include "forecast/places/files.h"

#include "forecast/dated_path.h"
#include "formats/netcdf_seal.h"

#include <errno.h>
#include <sys/xattr.h>

/* These formats have no place for a seal that their readers would pass over, so the file system keeps it. */
#define SEAL "user.tlkit.sha256"

static void add_netcdf(tl_ctx *ctx, tl_place_file *file)
{
    const tl_place_table *table = file->table;
    tl_forecast_form form = table->form;
    form.path = file->path;
    tl_forecast_file *netcdf = tl_forecast_netcdf(ctx, form);
    for (int lead = 1; netcdf && lead <= form.steps; lead++)
        for (int member = 0; member < tl_place_table_members(table); member++)
            netcdf->write(ctx, netcdf,
                          (tl_forecast_lead){.lead = lead,
                                             .member = member,
                                             .fields = tl_place_table_values(table, lead, member, 0)});
    if (netcdf)
        netcdf->publish(ctx, netcdf);
}

const tl_place_format *tl_place_format_of(tl_ctx *ctx, const char *path)
{
    static const tl_place_format netcdf = {
        .endings = "nc nc4 netcdf", .has_one_start = true, .add = add_netcdf};
    static const tl_place_format *const formats[] = {&tl_place_csv, &netcdf, &tl_place_harp, &tl_place_verif};
    for (size_t f = 0; f < TL_COUNT(formats); f++)
        if (tl_among(tl_lower(ctx, tl_last_part(path)), formats[f]->endings))
            return formats[f];
    tl_fail_usage(
        ctx, "--output %s names no format of places; end it in .csv, .nc, .sqlite for harp or .txt for verif",
        path);
    return &netcdf;
}

static int count_at_once(const tl_place_files *files)
{
    return files->format->has_one_variable ? files->table->form.variables->count : 1;
}

static bool has_one_start(const tl_place_files *files)
{
    return files->format->has_one_start || strstr(files->pattern, "{date}");
}

static const char *path_of(tl_ctx *ctx, const tl_place_files *files, size_t start, int variable)
{
    const tl_place_format *format = files->format;
    const char *path = tl_dated_path(ctx, files->pattern, files->starts.times[start],
                                     files->has_several_starts && format->has_one_start);
    const char *name = format->name_of ? format->name_of(files->table, variable)
                                       : files->table->form.variables->items[variable].name;
    tl_check(ctx, !strpbrk(name, "/{") || !strstr(path, "{variable}"),
             "%s cannot be part of a file's name; leave it out of --variables", name);
    for (const char *mark = strstr(path, "{variable}"); tl_ok(ctx) && mark; mark = strstr(path, "{variable}"))
        path = tl_format(ctx, "%.*s%s%s", (int)(mark - path), path, name, mark + strlen("{variable}"));
    return path;
}

/* Where the file system keeps no attributes, a file is known by how it starts. */
static bool is_earlier(tl_ctx *ctx, const char *path, const void *head)
{
    if (!head)
        return tl_netcdf_seal_content(ctx, path) == TL_NETCDF_FORECAST;

    char seal[80] = "";
    if (getxattr(path, SEAL, seal, sizeof seal - 1) >= 0 || errno != ENOTSUP)
        return *seal && tl_equal(seal, tl_file_sha256(ctx, path));
    tl_bytes file = tl_file_map(ctx, path);
    bool starts_so = file.size >= strlen(head) && memcmp(file.data, head, strlen(head)) == 0;
    return starts_so &&
           (head != tl_place_harp.head || memmem(file.data, file.size, ", tlkit_", strlen(", tlkit_")));
}

json_t *tl_place_files_check(tl_ctx *ctx, const tl_place_files *files, tl_overwrite *overwrite)
{
    bool has_mark = strstr(files->pattern, "{variable}");
    if (count_at_once(files) > 1 && !has_mark)
        tl_fail_usage(ctx, "a file for harp or verif has one variable; put {variable} into --output, or give "
                           "one in --variables");
    if (has_mark && !files->format->has_one_variable)
        tl_fail_usage(ctx, "a CSV or netCDF file has all variables; take {variable} out of --output");

    json_t *paths = tl_json_own(ctx, json_array());
    tl_output_kind kind = {.what = "a forecast", .is_earlier = is_earlier, .payload = files->format->head};
    for (size_t s = 0; tl_ok(ctx) && s < (has_one_start(files) ? files->starts.count : 1); s++) {
        for (int v = 0; v < count_at_once(files); v++) {
            const char *path = path_of(ctx, files, s, v);
            tl_check(ctx, tl_is_utf8(path), "--output is not valid UTF-8");
            tl_overwrite_check(ctx, overwrite, path, kind);
            json_array_append_new(paths, json_string(path));
        }
    }
    return paths;
}

static void begin_files(tl_ctx *ctx, tl_place_files *files, size_t start)
{
    files->scope = tl_scope_open(ctx);
    files->open = TL_NEW(ctx, tl_place_file, (size_t)count_at_once(files));
    for (int v = 0; tl_ok(ctx) && v < count_at_once(files); v++) {
        files->open[v] =
            (tl_place_file){.table = files->table, .path = path_of(ctx, files, start, v), .variable = v};
        tl_path_make_folder(ctx, tl_path_parent(ctx, files->open[v].path));
        if (files->format->begin)
            files->format->begin(ctx, &files->open[v]);
    }
}

static void end_files(tl_ctx *ctx, const tl_place_files *files)
{
    tl_draft **drafts = TL_NEW(ctx, tl_draft *, (size_t)count_at_once(files));
    size_t count = 0;
    for (tl_place_file *file = files->open;
         tl_ok(ctx) && file < files->open + count_at_once(files) && file->draft; file++) {
        if (files->format->end)
            files->format->end(ctx, file);
        const char *seal = tl_file_sha256(ctx, file->draft->temporary);
        if (tl_ok(ctx))
            setxattr(file->draft->temporary, SEAL, seal, strlen(seal), 0);
        drafts[count++] = file->draft;
    }
    tl_draft_publish_all(ctx, drafts, count);
    tl_scope_close(ctx, files->scope);
}

void tl_place_files_add(tl_ctx *ctx, tl_place_files *files, size_t start)
{
    if (start == 0 || has_one_start(files))
        begin_files(ctx, files, start);
    for (int v = 0; tl_ok(ctx) && v < count_at_once(files); v++) {
        tl_scope scope = tl_scope_open(ctx);
        files->format->add(ctx, &files->open[v]);
        tl_scope_close(ctx, scope);
    }
    if (start + 1 == files->starts.count || has_one_start(files))
        end_files(ctx, files);
}
