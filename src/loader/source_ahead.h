/* source_ahead.h: asking a source's remote datasets for a state before it is read. */
#pragma once
#include "loader/source.h"

/* Starts to fetch the fields that the state at that time is made of. It does nothing for local data. */
void tl_source_ahead(const tl_source *source, int64_t time);
/* The same for one of its datasets. */
void tl_source_part_ahead(const tl_source *source, int part, int64_t time);
