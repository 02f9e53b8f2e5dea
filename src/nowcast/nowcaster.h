/* nowcaster.h: a trained nowcaster on one radar network. */
#pragma once
#include "nowcast/checkpoint.h"
#include "nowcast/domain.h"
#include "nowcast/model.h"

typedef struct {
    const char *path, *run_id;
    tl_recipe *recipe;
    int context, frames, crop; /* frames that go in and come out, and the side of a tile in pixels */
    int64_t timestep;
    tl_radar_options reading;
    tl_nowcast_domain domain;
    const tl_nowcast_model *model;
    const tl_checkpoint *checkpoint;
} tl_nowcaster;

/* How many pixels a frame has. */
static inline size_t tl_nowcaster_pixels(const tl_nowcaster *nowcaster)
{
    return (size_t)nowcaster->domain.rows * (size_t)nowcaster->domain.columns;
}

/* `settings` are those of tl_command_line_settings. `domain` chooses among several, and may be NULL. */
tl_nowcaster *tl_nowcaster_open(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain);

/* Its two halves, for radar that changes: the model without a domain, and a copy of that on a radar. */
tl_nowcaster *tl_nowcaster_load(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain);
tl_nowcaster *tl_nowcaster_on(tl_ctx *ctx, const tl_nowcaster *loaded, const tl_radar *radar);

/* Fails, with the remedy, unless the part is usable on the nowcaster's data. */
void tl_nowcaster_require_part(tl_ctx *ctx, const tl_nowcaster *nowcaster, int part);
