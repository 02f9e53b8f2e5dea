/* temporary.h: files and folders that go with their scope, or with the process if a signal ends it. */
#pragma once
#include "base/ctx.h"

/* The path need not exist yet. */
void tl_temporary_own(tl_ctx *ctx, const char *path);
/* Has tl_temporary_end handle the signals that would end the process. Those that are ignored stay so. */
void tl_temporary_catch_signals(void);
/* Removes all temporary paths, and ends the process by the signal. A signal handler may call it. */
void tl_temporary_end(int signal_number);
/* Follows no links. A signal handler may call it. */
void tl_remove_tree(const char *path);
