/* graph_report.h: the work of tl-graph: the graphs that training would use, described, compared, saved and
 * drawn. */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"

/* Any of the paths may be NULL. */
typedef struct {
    const char *base;       /* a checkpoint or a saved graph */
    const json_t *settings; /* without any, the base's own graphs are meant */
    const char *compare;    /* a file to compare them with; by default the base, if there are settings */
    const char *output;     /* a saved graph, or a picture if it ends in .png or .svg */
    const char *picture;
    tl_overwrite *overwrite;
} tl_graph_report_request;

/* Writes the files, and returns the sizes and comparisons of the graphs. */
json_t *tl_graph_report(tl_ctx *ctx, const tl_graph_report_request *request);
/* That result, for people. */
void tl_graph_report_print(FILE *out, const json_t *report);
