/* write_behind.h: encodes and writes each lead of a forecast while the model computes the next. */
#pragma once
#include "forecast/writers/writer.h"

typedef struct tl_write_behind tl_write_behind;

/* It holds the fields of one lead, and nothing else may use the file. NULL after an error. */
tl_write_behind *tl_write_behind_new(tl_ctx *ctx, tl_forecast_file *file, const tl_forecast_form *form);
/* Waits for the lead before, and fails if that could not be written. The outputs are not needed afterwards.
 */
void tl_write_behind_add(tl_ctx *ctx, tl_write_behind *writing, const tl_outputs *outputs);
/* Waits for the last lead in the same way, and publishes the file. */
void tl_write_behind_publish(tl_ctx *ctx, tl_write_behind *writing);
