/* ahead.h: threads that bring into the cache what is about to be read. They change no result, and what they
 * fail to fetch is left to its reader. */
#pragma once
#include "remote/object.h"

/* Returns at once. The wish is dropped if too many others are waiting. */
void tl_ahead_fetch(tl_object_range range);
