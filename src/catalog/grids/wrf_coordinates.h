/* wrf_coordinates.h: the places, times and pressure levels of the files of WRF and its preprocessor, in the
 * terms of CF. The functions that change a store take one from formats/overlay.h. */
#pragma once
#include "formats/store.h"

/* The room that the overlay needs. */
enum { TL_WRF_ADDED_ARRAYS = 8 };

/* Whether the file is one of those. */
bool tl_wrf_coordinates_apply(const tl_store *store);
/* Marks XLAT, XLONG and their like as places, and hides the arrays that only resemble them. */
void tl_wrf_coordinates_label(tl_ctx *ctx, tl_store *overlay);
/* Once the places have no axis of time, this adds the times, the pressure levels, a PROJ string, and the
 * places that the file lacks. */
void tl_wrf_coordinates_complete(tl_ctx *ctx, tl_store *overlay);

/* Makes the values NaN that WRF gives to a pressure level where that lies below the ground. */
void tl_wrf_coordinates_mask(const tl_store *store, const tl_array *variable, double *values, size_t count);

/* 'x' or 'y' if the variable is the component of one of WRF's vectors along that axis; else 0. */
char tl_wrf_coordinates_component(tl_ctx *ctx, const tl_store *store, const tl_array *variable);
