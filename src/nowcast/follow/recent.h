/* recent.h: the few files of a growing folder that hold its latest frames. */
#pragma once
#include "nowcast/radar/radar.h"

typedef struct tl_recent tl_recent;

/* It keeps the files with a frame up to `span` seconds before the latest. `name` stands for them in messages.
 */
tl_recent *tl_recent_new(tl_ctx *ctx, const char *name, tl_radar_options options, int64_t span);
/* A tl_watch_visitor, whose payload is the tl_recent. The file is opened once it has stopped changing. */
void tl_recent_offer(tl_ctx *ctx, const char *path, void *payload);

typedef struct {
    bool has_changed;   /* since the last review, usable files have come, gone or changed */
    bool is_settling;   /* some files have changed too lately to be opened */
    bool was_emptied;   /* the last usable file has been removed */
    const char *defeat; /* why a file was refused, if several were and none has ever been usable; else NULL */
} tl_recent_news;

/* Looks at each file again, and opens those that have settled. A note says which are passed over, and why. */
tl_recent_news tl_recent_review(tl_ctx *ctx, tl_recent *recent);
/* The usable files as one radar, or NULL if there is none. It leaves out those that do not go with the
 * others, and fails if they are over a third. Of two frames for one time, that which came later counts. */
tl_radar *tl_recent_open(tl_ctx *ctx, tl_recent *recent);
/* The time before which frames are of no more use; -INFINITY without a usable file. */
double tl_recent_horizon(const tl_recent *recent);
/* Whether every usable file is still as it was when it was first opened. */
bool tl_recent_is_unchanged(const tl_recent *recent);
