#include "formats/sqlite.h"

#include "base/path.h"

static void close_database(void *database)
{
    sqlite3_close(database);
}

static void finalize(void *statement)
{
    sqlite3_finalize(statement);
}

static void check(tl_ctx *ctx, sqlite3 *database, bool worked)
{
    tl_check(ctx, worked, "SQLite says: %s", sqlite3_errmsg(database));
}

sqlite3 *tl_sqlite_open(tl_ctx *ctx, const char *path, int flags)
{
    if (!tl_ok(ctx))
        return NULL;

    /* The path is absolute, so that SQLite never takes it for a URI. */
    sqlite3 *database = NULL;
    int status = sqlite3_open_v2(tl_path_resolve(ctx, path), &database, flags | SQLITE_OPEN_NOMUTEX, NULL);
    check(ctx, tl_own(ctx, database, close_database), status == SQLITE_OK);
    tl_sqlite_run(ctx, database, "PRAGMA trusted_schema = OFF");
    return database;
}

sqlite3_stmt *tl_sqlite_prepare(tl_ctx *ctx, sqlite3 *database, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    if (tl_ok(ctx))
        check(ctx, database, sqlite3_prepare_v2(database, sql, -1, &statement, NULL) == SQLITE_OK);
    return tl_own(ctx, statement, finalize);
}

bool tl_sqlite_step(tl_ctx *ctx, sqlite3_stmt *statement)
{
    if (!tl_ok(ctx))
        return false;
    int status = sqlite3_step(statement);
    if (status == SQLITE_ROW)
        return true;
    check(ctx, sqlite3_db_handle(statement), status == SQLITE_DONE);
    sqlite3_reset(statement);
    return false;
}

void tl_sqlite_run(tl_ctx *ctx, sqlite3 *database, const char *sql)
{
    if (tl_ok(ctx))
        check(ctx, database, sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK);
}
