/* pictures.h: maps and spectra of one forecast of each domain, beside the analysis and the base. */
#pragma once
#include "job/job.h"
#include "plot/sheet.h"
#include "rollout/forecast.h"

enum { TL_MOST_SHOWN_OUTPUTS = 8 };
/* Spectra are of the first lead, and maps of the last. */
enum { TL_OF_SPECTRA, TL_OF_MAPS, TL_SHOWN_LEADS };

/* The fields that the pictures show of one forecast. */
typedef struct {
    int outputs[TL_MOST_SHOWN_OUTPUTS], count;
    int leads[TL_SHOWN_LEADS];
    size_t points; /* those of the region, or all if there is none */
    float *values; /* [shown output, shown lead, point], in physical units; NULL unless the caller sets it */
} tl_shown_fields;

tl_shown_fields tl_shown_fields_of(const tl_domain *domain, int steps);
/* The number of its values. */
size_t tl_shown_size(const tl_shown_fields *shown);
/* [point]; NULL if there are no values, or if the output is not shown. */
float *tl_shown_field(const tl_shown_fields *shown, int output, int which_lead);

/* What is drawn of one domain, and where. */
typedef struct {
    tl_sheet *maps, *spectra;
    const tl_domain *domain;
    int64_t start, step;
    tl_shown_fields base; /* it has no values if there is no base */
} tl_pictures;

/* Draws what is shown of this lead of the forecast. `pictures` is a tl_pictures. The shards of the first
 * replica call this, and rank 0 draws. */
void tl_pictures_draw(tl_workspace *w, tl_lead lead, void *pictures);
