/* case_study.h: what the report shows of one start: the fields at a few leads, and the members at a few
 * places. */
#pragma once
#include "plot/map_view.h"
#include "verify/accumulator.h"
#include "verify/forecast/analysis.h"

enum { TL_MOST_SHOWN = 8, TL_MAPPED_LEADS = 3 };

typedef struct {
    const char *name;
    size_t point; /* the nearest one of the grid */
} tl_shown_place;

/* What is kept of one quantity, from one model or from the analysis. */
typedef struct {
    int members;
    float *mean, *spread; /* [mapped lead, mapped point]; a single member has no spread */
    float *series;        /* [place, lead, member] */
} tl_shown_forecast;

typedef struct {
    int quantity;
    tl_shown_forecast analysis;
    tl_shown_forecast *models;
} tl_shown_quantity;

typedef struct {
    const tl_accumulator *accumulator;
    const tl_analysis *analysis;
    size_t start;
    tl_map_view view;
    tl_map_points mapped; /* the points that the view shows */
    int leads[TL_MAPPED_LEADS], n_leads;
    tl_shown_quantity shown[TL_MOST_SHOWN];
    int n_shown;
    tl_shown_place *places;
    int n_places;
} tl_case_study;

/* Takes the start and the places from the request. By default the start is the middle one. */
tl_case_study tl_case_study_new(tl_ctx *ctx, const tl_accumulator *accumulator, tl_analysis *analysis,
                                const tl_verify_request *request);
/* Keeps what is shown of a model's summarised case. */
void tl_case_study_add(const tl_case_study *study, tl_case_id id, const tl_case *c);
/* [lead, member] at the place. */
float *tl_case_study_series(const tl_case_study *study, const tl_shown_forecast *forecast, int place);
