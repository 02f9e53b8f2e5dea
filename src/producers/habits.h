/* habits.h: applies the producers' tables to one field of a file. */
#pragma once
#include "producers/tables.h"

/* A field as its file describes it. */
typedef struct {
    const char *parameter, *units;
    tl_level level;
    /* Whether the file gives this key a value that fits the pattern. An absent key has the value "". */
    bool (*holds)(tl_ctx *ctx, const void *source, const char *key, const char *pattern);
    const void *source;
} tl_habit_subject;

/* Whether the text fits a pattern with the shell's wildcards, in any letter case. */
bool tl_habits_fit(const char *pattern, const char *text);
/* Applies all rules that fit, in their order. Each sees the parameter, level and units that those before it
 * have given. The result's texts belong to the tables. */
tl_habit tl_habits_of(tl_ctx *ctx, tl_producer_tables tables, tl_habit_subject field);
