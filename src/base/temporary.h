/* temporary.h: files and folders that are removed when their scope closes, or when a signal ends the process.
 */
#pragma once
#include "base/ctx.h"

/* Makes the path temporary in the current scope. It need not exist yet. */
void tl_temporary_own(tl_ctx *ctx, const char *path);
/* Has tl_temporary_end handle the signals that would end the process. Those that are ignored stay so. */
void tl_temporary_catch_signals(void);
/* Removes all temporary paths, and ends the process by the signal. A signal handler may call it. */
void tl_temporary_end(int signal_number);
/* Removes a file, or a folder with all in it, and follows no links. A signal handler may call it. */
void tl_remove_tree(const char *path);
