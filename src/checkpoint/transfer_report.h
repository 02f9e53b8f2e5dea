/* transfer_report.h: where each tensor came from, or why it was left out.
 *
 * A report is a list of objects with "name", "status" (copied, remapped, new or dropped), "detail" and
 * perhaps "source", the name in the file. */
#pragma once
#include "model/network.h"

void tl_transfer_report_add(json_t *report, const char *name, const char *status, const char *detail,
                            const char *source);
/* The report of a network that starts from nothing. */
json_t *tl_transfer_report_of_new(tl_ctx *ctx, const tl_network *network);
size_t tl_transfer_report_count(const json_t *report, const char *status);
/* A line for each remapped tensor, and one for each group of others. */
void tl_transfer_report_note(tl_ctx *ctx, const json_t *report);
