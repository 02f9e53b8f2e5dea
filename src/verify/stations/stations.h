/* stations.h: forecasts against the reports of stations, as the area "stations". docs/stations.md has the
 * methods.
 *
 * The models' outputs at the stations are put aside while the models run. They are scored together at the
 * end, so that all get the same reports. */
#pragma once
#include "stations/modelled.h"
#include "stations/observed.h"
#include "verify/forecast/fields.h"

/* One system's errors at one site, over all starts and leads. */
typedef struct {
    double pairs, error, squared_error, crps;
} tl_station_sums;

typedef struct {
    int variable;
    int64_t period; /* seconds; 0 for an instant */
    int quantity;   /* in the accumulator */

    size_t reports; /* that are scored */
    size_t far_off; /* reports that were dropped, since they are too far from all forecasts */
    tl_report_faults faults;
    tl_station_sums *sums; /* [system, site] */
} tl_station_quantity;

/* A start and a lead. */
typedef struct {
    int64_t valid;
    size_t start;
    int lead;
} tl_station_pair;

typedef struct tl_station_spool tl_station_spool;

typedef struct {
    const tl_accumulator *accumulator;
    tl_station_variables variables;
    const tl_variable *outputs; /* [variable that any model has]: as the models describe it */
    tl_observed observed;
    const tl_sites *sites;
    tl_modelled models[TL_MOST_CHECKPOINTS];
    size_t outside, corrected; /* sites that some model does not cover; others that have both heights */

    tl_station_quantity *quantities;
    int n_quantities;
    bool *has_quantity; /* the area's */

    tl_station_pair *pairs; /* all of them, by their valid times and then by their leads */
    size_t n_pairs;
    tl_station_spool *spool;
} tl_stations;

/* Reads the reports. It adds the area to the accumulator, which has not begun, and the quantities that only
 * stations have. Returns NULL after an error. */
tl_stations *tl_stations_open(tl_ctx *ctx, const tl_verify_request *request, const tl_verified_models *models,
                              tl_accumulator *accumulator);
/* Scores all that the sink of spool.h has taken. */
void tl_stations_score(tl_ctx *ctx, tl_stations *stations);

static inline const char *tl_stations_quantity_name(const tl_stations *stations, const tl_station_quantity *q)
{
    return stations->accumulator->quantities.items[q->quantity].name;
}

/* The end of the pairs that are valid at the same time as the first. */
static inline const tl_station_pair *tl_stations_end_of_time(const tl_stations *stations,
                                                             const tl_station_pair *first)
{
    const tl_station_pair *end = first;
    while (end < stations->pairs + stations->n_pairs && end->valid == first->valid)
        end++;
    return end;
}
