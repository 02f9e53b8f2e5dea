/* animation.h: pictures that follow each other in an endless loop, as a sealed GIF file. */
#pragma once
#include "plot/picture.h"

enum { TL_ANIMATION_COLOURS = 32 };

typedef struct tl_animation tl_animation;

/* Every pixel gets the nearest of the colours, which are 0xRRGGBB. */
tl_animation *tl_animation_new(tl_ctx *ctx, tl_draft *draft, tl_picture canvas,
                               const uint32_t colours[TL_ANIMATION_COLOURS]);
/* Appends what the canvas shows now, to be seen for so long. */
void tl_animation_add(tl_ctx *ctx, tl_animation *animation, double seconds);
/* Seals the draft in the command's name, and publishes it. */
void tl_animation_publish(tl_ctx *ctx, tl_animation *animation, const char *command);
