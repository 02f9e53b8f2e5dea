/* arrays.h: a session's data from a caller's arrays, in physical units, for a job that has no datasets. */
#pragma once
#include "forecast/session.h"

/* inputs: [member, input time, input, point], with one member unless the inference's members have their own
 * inputs. They are borrowed until the session has started. NaN is treated as in a dataset. A forcing that
 * follows from place and time is computed where its whole field is NaN. NULL after an error. */
tl_session_data *tl_arrays_data(tl_ctx *ctx, const tl_inference *inference, int64_t start,
                                const float *inputs);
/* Copies forcings: [forcing, point] for this lead into such data. A field that is all NaN counts as not
 * given. After an error, nothing has changed. */
void tl_arrays_set_forcings(tl_ctx *ctx, tl_session_data *data, int lead, const float *forcings);
