/* watch.h: finds the files that arrive or change under a path, in bounded memory and in bounded time for each
 * poll.
 *
 * A sweep goes through all folders, a slice at a time, and tells new files by the time of their last change.
 * That works on any file system. On a local one, inotify also reports at once what arrives in the folders
 * that are in use. */
#pragma once
#include "base/ctx.h"

typedef struct tl_watch tl_watch;

/* It may be called more than once for one change. */
typedef void tl_watch_visitor(tl_ctx *ctx, const char *path, void *payload);

/* The path is a folder, a file or a pattern. It stands for the files that tl_files_walk would visit. */
tl_watch *tl_watch_new(tl_ctx *ctx, const char *path, tl_watch_visitor *visit, void *payload);
/* Visits what inotify has reported, and sweeps for about so long. The first sweep visits every file. Returns
 * whether that has ended. */
bool tl_watch_poll(tl_ctx *ctx, tl_watch *watch, double seconds);
/* Sweeps leave out the files that were last changed before this time, in seconds since 1970. */
void tl_watch_ignore_before(tl_watch *watch, double time);
/* Begins again with a first sweep. */
void tl_watch_rewind(tl_watch *watch);
