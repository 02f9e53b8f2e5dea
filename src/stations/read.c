#include "stations/read.h"

#include "base/file.h"
#include "catalog/files.h"

/* Whether the text starts with a line of two or three whole numbers. */
static bool starts_as_vobs(tl_ctx *ctx, const char *head)
{
    size_t length = strspn(head, "0123456789 \t");
    size_t numbers = tl_split(ctx, tl_format(ctx, "%.*s", (int)length, head), " \t").count;
    return (head[length] == '\n' || head[length] == '\r') && numbers >= 2 && numbers <= 3;
}

static bool read_file(tl_ctx *ctx, const char *path, void *reports)
{
    tl_scope scope = tl_scope_labelled(ctx, path);
    char head[64] = "";
    FILE *stream = tl_file_open(ctx, path, NULL);
    size_t size = stream ? fread(head, 1, sizeof head - 1, stream) : 0;
    bool is_compressed = tl_after(head, "\x1f\x8b");
    bool is_named_vobs = tl_after(tl_path_name(ctx, path), "vobs");

    if (tl_equal(head, "SQLite format 3"))
        tl_reports_read_harp(ctx, reports, path);
    else if ((tl_after(head, "CDF") && head[3] <= 5) || tl_after(head, "\x89HDF"))
        tl_reports_read_netcdf(ctx, reports, path);
    else if (tl_after(head, "PK\3\4") || tl_after(head, "\xd0\xcf\x11\xe0"))
        tl_fail(ctx, "it is a workbook or an archive; save its table as CSV");
    else if (starts_as_vobs(ctx, head) || (is_named_vobs && is_compressed))
        tl_reports_read_vobs(ctx, reports, path);
    else if (size > 0 || !is_named_vobs) /* An hour without reports leaves an empty vobs file. */
        tl_reports_read_csv(ctx, reports, path);
    tl_scope_close(ctx, scope);
    return true;
}

tl_reports *tl_reports_read(tl_ctx *ctx, tl_words paths, tl_heading_rules rules)
{
    tl_reports *reports = tl_reports_new(ctx, rules);
    for (size_t p = 0; tl_ok(ctx) && p < paths.count; p++)
        tl_files_walk(ctx, paths.items[p], read_file, reports);
    tl_reports_finish(ctx, reports);

    void *unmatched = json_object_iter(rules.unmatched);
    if (unmatched)
        tl_fail_usage(ctx, "--columns names '%s', which no file has; give the heading as the file has it",
                      json_object_iter_key(unmatched));
    tl_check(ctx, reports->sites->count > 0, "%s has no station with a place",
             paths.count ? *paths.items : "");
    return reports;
}
