#include "verify/results.h"

#include "base/lists.h"
#include "base/seal.h"
#include "base/text.h"

#include <strings.h>

#define COMMAND "tl-verify"
/* CSV has no place for a seal, so the JSON beside it has its hash. */
#define CSV_HASH "csv_sha256"

static bool has_text(tl_bytes file, const char *text)
{
    return memmem(file.data, file.size, text, strlen(text)) != NULL;
}

static bool starts_with(tl_bytes file, const char *text)
{
    return has_text((tl_bytes){file.data, TL_MIN(strlen(text), file.size)}, text);
}

static bool ends_with(tl_bytes file, const char *text)
{
    size_t size = TL_MIN(strlen(text), file.size);
    return has_text((tl_bytes){file.data + file.size - size, size}, text);
}

/* The first release's report and JSON have no seal, and are known by their form. */
static bool is_report(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    tl_bytes file = tl_file_map(ctx, path);
    tl_seal_state seal = tl_seal_check(ctx, file, TL_SEAL_MARKUP, COMMAND);
    if (seal != TL_UNSEALED)
        return seal == TL_SEAL_INTACT;
    return has_text(file, "<title>Verification: ") && has_text(file, "<p class=\"note\">tlkit ") &&
           ends_with(file, "</p></body></html>\n");
}

static bool is_json(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    tl_bytes file = tl_file_map(ctx, path);
    tl_seal_state seal = tl_seal_check(ctx, file, TL_SEAL_JSON, COMMAND);
    if (seal != TL_UNSEALED)
        return seal == TL_SEAL_INTACT;
    return has_text(file, "\"scores\": [") && has_text(file, ".csv\", \"json\": \"") &&
           ends_with(file, ".json\"}") && !has_text(file, CSV_HASH);
}

static bool is_csv(tl_ctx *ctx, const char *path, const void *json_path)
{
    tl_bytes file = tl_file_map(ctx, path),
             json = tl_is_file(json_path) ? tl_file_map(ctx, json_path) : (tl_bytes){"", 0};
    if (has_text(json, "\"" CSV_HASH "\""))
        return has_text(json, tl_sha256(ctx, file));
    return starts_with(file, "model,against,area,variable,lead_hours,threshold,metric,value,low,high\n") ||
           starts_with(file, "model,against,lead_minutes,threshold,metric,value,low,high\n");
}

void tl_open_results(tl_ctx *ctx, const char *output, tl_overwrite *overwrite, tl_draft *drafts[TL_RESULTS])
{
    bool is_page = strcasecmp(tl_last_part(output), "html") == 0;
    const char *stem = is_page ? tl_format(ctx, "%.*s", (int)(tl_last_part(output) - output - 1), output)
                               : tl_format(ctx, "%s/scores", output);
    const char *paths[TL_RESULTS] = {[TL_REPORT] =
                                         is_page ? output : tl_format(ctx, "%s/report.html", output),
                                     [TL_CSV] = tl_format(ctx, "%s.csv", stem),
                                     [TL_JSON] = tl_format(ctx, "%s.json", stem)};
    const tl_output_kind kinds[TL_RESULTS] = {[TL_REPORT] = {"a report", is_report, NULL},
                                              [TL_CSV] = {"a table of scores", is_csv, paths[TL_JSON]},
                                              [TL_JSON] = {"a list of scores", is_json, NULL}};
    tl_check(ctx, tl_is_utf8(output), "--output is not valid UTF-8");
    for (int f = 0; f < TL_RESULTS; f++)
        tl_overwrite_check(ctx, overwrite, paths[f], kinds[f]);

    tl_make_folder(ctx, tl_path_parent(ctx, paths[TL_REPORT]));
    for (int f = 0; f < TL_RESULTS; f++)
        drafts[f] = tl_draft_open(ctx, paths[f]);
}

void tl_publish_results(tl_ctx *ctx, tl_draft *drafts[TL_RESULTS], json_t *scores)
{
    tl_seal_add(ctx, drafts[TL_REPORT], TL_SEAL_MARKUP, COMMAND);
    tl_draft_flush(ctx, drafts[TL_CSV]);
    if (!tl_ok(ctx))
        return;

    json_object_update_new(scores, json_pack("{ss ss ss ss}", "report", drafts[TL_REPORT]->path, "csv",
                                             drafts[TL_CSV]->path, "json", drafts[TL_JSON]->path, CSV_HASH,
                                             tl_file_sha256(ctx, drafts[TL_CSV]->temporary)));
    json_dumpf(scores, drafts[TL_JSON]->stream, JSON_REAL_PRECISION(15));
    tl_seal_add(ctx, drafts[TL_JSON], TL_SEAL_JSON, COMMAND);
    tl_draft_publish_all(ctx, drafts, TL_RESULTS);
}
