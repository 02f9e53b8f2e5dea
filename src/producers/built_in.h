/* built_in.h: the texts of the tables in producers/, which dependencies.cmake turns into C. */
#pragma once

typedef struct {
    const char *name, *text;
} tl_built_in_table;

/* They are sorted by name, and end with one whose name is NULL. */
extern const tl_built_in_table tl_built_in_tables[];
