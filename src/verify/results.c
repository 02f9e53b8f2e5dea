#include "verify/results.h"

#include "base/lists.h"
#include "base/seal.h"
#include "base/text.h"
#include "parallel/comm.h"
#include "verify/csv.h"
#include "verify/findings.h"
#include "verify/scores.h"
#include "verify/strata.h"
#include "verify/verdicts.h"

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
    tl_bytes file = tl_file_map(ctx, path);
    tl_bytes json = tl_path_is_file(json_path) ? tl_file_map(ctx, json_path) : (tl_bytes){"", 0};
    if (has_text(json, "\"" CSV_HASH "\""))
        return has_text(json, tl_sha256(ctx, file));

    /* Without a hash, the file is known by the head of either kind of verification. */
    return starts_with(file, "model,against,area,variable,lead_hours,threshold,metric,value,low,high\n") ||
           starts_with(file, "model,against,lead_minutes,threshold,metric,value,low,high\n");
}

tl_results tl_results_open(tl_ctx *ctx, const tl_verify_request *request)
{
    if (!tl_comm_is_root())
        return (tl_results){0};

    /* The output is a folder, or the report itself, beside which the other files appear. */
    const char *output = request->output, *ending = tl_last_part(output);
    const char *report = tl_format(ctx, "%s/report.html", output);
    const char *stem = tl_format(ctx, "%s/scores", output);
    if (ending != output && strcasecmp(ending, "html") == 0) {
        report = output;
        stem = tl_format(ctx, "%.*s", (int)(ending - output - 1), output);
    }
    const char *csv = tl_format(ctx, "%s.csv", stem);
    const char *json = tl_format(ctx, "%s.json", stem);

    tl_check(ctx, tl_is_utf8(output), "--output is not valid UTF-8");
    tl_overwrite_check(ctx, request->overwrite, report, (tl_output_kind){"a report", is_report, NULL});
    tl_overwrite_check(ctx, request->overwrite, csv, (tl_output_kind){"a table of scores", is_csv, json});
    tl_overwrite_check(ctx, request->overwrite, json, (tl_output_kind){"a list of scores", is_json, NULL});

    tl_path_make_folder(ctx, tl_path_parent(ctx, report));
    tl_results results;
    results.report = tl_draft_open(ctx, report);
    results.csv = tl_draft_open(ctx, csv);
    results.json = tl_draft_open(ctx, json);
    return results;
}

json_t *tl_results_write(tl_ctx *ctx, tl_results results, tl_accumulator *accumulator, json_t *fields,
                         const tl_report_content *content)
{
    tl_accumulator_end(ctx, accumulator);
    if (!tl_ok(ctx))
        return NULL;
    const tl_differences *differences = tl_differences_new(ctx, accumulator);
    json_t *scores = tl_scores_json(ctx, accumulator, differences);
    json_object_set_new(scores, "scorecards", tl_verdicts_json(ctx, accumulator, differences));
    json_object_set(scores, "findings", tl_findings(ctx, accumulator, differences));
    if (accumulator->strata)
        tl_strata_add_json(accumulator, scores);
    json_object_update(scores, fields);

    tl_csv_write_scores(results.csv->stream, accumulator->scoring, scores);
    tl_report_write(ctx, results.report->stream, accumulator, differences, tl_json_at(scores, "findings"),
                    content);
    tl_seal_add(ctx, results.report, TL_SEAL_MARKUP, COMMAND);
    tl_draft_flush(ctx, results.csv);
    if (!tl_ok(ctx))
        return NULL;

    json_object_set_new(scores, "report", json_string(results.report->path));
    json_object_set_new(scores, "csv", json_string(results.csv->path));
    json_object_set_new(scores, "json", json_string(results.json->path));
    json_object_set_new(scores, CSV_HASH, json_string(tl_file_sha256(ctx, results.csv->temporary)));
    json_dumpf(scores, results.json->stream, JSON_REAL_PRECISION(15));
    tl_seal_add(ctx, results.json, TL_SEAL_JSON, COMMAND);

    tl_draft *drafts[] = {results.report, results.csv, results.json};
    tl_draft_publish_all(ctx, drafts, TL_COUNT(drafts));
    return tl_ok(ctx) ? scores : NULL;
}
