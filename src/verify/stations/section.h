/* section.h: what the report and the JSON say of the stations beside their scores: which reports were used,
 * and how each station fares. */
#pragma once
#include "verify/stations/stations.h"

/* Adds the fields "observations" and "stations". */
void tl_station_section_add_json(const tl_stations *stations, json_t *fields);
/* "the reports of 312 stations" */
const char *tl_station_section_truth(tl_ctx *ctx, const tl_stations *stations);
void tl_station_section_write(tl_ctx *ctx, FILE *out, const tl_stations *stations);
