/* csv.h: text in a CSV file, which stays text when a spreadsheet opens it. */
#pragma once
#include <stdio.h>

/* Writes a cell in quotes. A spreadsheet would run text that starts like a formula, so that gets an
 * apostrophe before it. */
void tl_csv_write_text(FILE *out, const char *text);
