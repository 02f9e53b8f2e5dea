/* knmi.h: KNMI's HDF5 images, of its tag versions 3.4 to 3.6. */
#pragma once
#include "nowcast/radar/hdf.h"
#include "nowcast/radar/options.h"

/* Fills the composite, or says why the file is foreign. */
void tl_knmi_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options);

/* Reads a calibration such as "GEO=0.01*PV+0.0". Returns false if the text is none. */
bool tl_knmi_formula(const char *text, double *gain, double *offset);
/* Reads a time such as "26-AUG-2010;04:00:00.000". Returns false if the text is none. */
bool tl_knmi_time(const char *text, int64_t *time);
