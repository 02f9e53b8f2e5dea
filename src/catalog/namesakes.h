/* namesakes.h: gives each series of a catalog a name of its own. */
#pragma once
#include "catalog/index.h"

/* The series have records, which are sorted. Those that tables have given one name become one series if they
 * complete each other, and otherwise all but one keep their former names. Namesakes get their details. */
void tl_namesakes_settle(tl_ctx *ctx, tl_catalog *catalog);
