/* name_list.h: a list of variables' names for a message, which is cut off where it gets too long. */
#pragma once
#include <stdio.h>
#include <string.h>

/* Appends the name to the text in `list`, which has `size` bytes, with a comma between names. */
static inline void tl_name_list_add(char *list, size_t size, const char *name)
{
    size_t length = strlen(list);
    snprintf(list + length, size - length, "%s%s", length > 0 ? ", " : "", name);
}
