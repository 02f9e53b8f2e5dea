/* spectra.h: the mean variance spectra of the models' forecasts and of the analyses, which show whether a
 * model smooths. They are taken at the first and the last lead and at 24 hours, over at most 32 starts. */
#pragma once
#include "verify/accumulator.h"
#include "verify/forecast/spectrometer.h"

enum { TL_SPECTRUM_LEADS = 3 };

typedef struct {
    int area;
    tl_spectrometer meter;
    /* [model, TL_SPECTRUM_LEADS, quantity, kind of spectrum, bins + 1]: sums over the starts, and their
     * number. */
    double *power;
} tl_area_spectra;

typedef struct {
    const tl_accumulator *accumulator;
    tl_area_spectra areas[2]; /* a regional and a zonal one, where the grid allows them */
    int n_areas;
    int leads[TL_SPECTRUM_LEADS], n_leads;
} tl_spectra;

tl_spectra tl_spectra_new(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_cutout *grid);
/* Adds a model's summarised case, if it is one of those that are measured. */
void tl_spectra_add(tl_ctx *ctx, const tl_spectra *spectra, tl_case_id id, const tl_case *c);

/* A new reference to the rows of the JSON's field "spectra". */
json_t *tl_spectra_json(tl_ctx *ctx, const tl_spectra *spectra);
/* Writes nothing if the area has no spectra. `which_lead` is an index into the spectra's leads. */
void tl_spectra_write_chart(tl_ctx *ctx, FILE *out, const tl_spectra *spectra, int area, int quantity,
                            int which_lead);
