/* sqlite.h: SQLite's databases and statements, as things that a scope owns. After an error these do nothing.
 */
#pragma once
#include "base/ctx.h"

#include <sqlite3.h>

/* `flags` are SQLITE_OPEN_READONLY, or SQLITE_OPEN_READWRITE with SQLITE_OPEN_CREATE. */
sqlite3 *tl_sqlite_open(tl_ctx *ctx, const char *path, int flags);
sqlite3_stmt *tl_sqlite_prepare(tl_ctx *ctx, sqlite3 *database, const char *sql);
/* Returns whether the statement has another row. If it has not, it is ready to run again. */
bool tl_sqlite_step(tl_ctx *ctx, sqlite3_stmt *statement);
/* Runs statements that return no rows. */
void tl_sqlite_run(tl_ctx *ctx, sqlite3 *database, const char *sql);
