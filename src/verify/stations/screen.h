/* screen.h: compares the reports with the forecasts, to find gross errors and wrong guesses of units. */
#pragma once
#include "verify/stations/stations.h"

/* Drops the reports of the quantity that are far from every member of every model, at the shortest lead that
 * there is for their time. Fails if their units are a guess that the forecasts speak against. */
void tl_station_screen(tl_ctx *ctx, const tl_stations *stations, tl_station_quantity *quantity);
