/* sections.h: what the report says and shows only of forecasts. */
#pragma once
#include "verify/forecast/case_study.h"
#include "verify/forecast/climatology.h"
#include "verify/forecast/spectra.h"
#include "verify/report.h"
#include "verify/stations/stations.h"

/* What is gathered from the models' cases beside the scores. */
typedef struct {
    /* These two are zeroed without analyses. */
    tl_case_study study;
    tl_spectra spectra;
    const tl_stations *stations; /* or NULL */
} tl_diagnostics;

/* The content refers to the diagnostics. `climatology` is NULL without analyses. */
tl_report_content tl_sections_of_forecasts(tl_ctx *ctx, const tl_diagnostics *diagnostics,
                                           const tl_climatology *climatology);
