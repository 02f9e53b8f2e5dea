#include "formats/csv.h"

#include <string.h>

void tl_csv_write_text(FILE *out, const char *text)
{
    char first = text[strspn(text, " ")];
    fputc('"', out);
    if (first && strchr("=+-@\t\r\n", first))
        fputc('\'', out);

    for (const char *c = text; *c; c++) {
        if (*c == '"')
            fputc('"', out);
        fputc(*c, out);
    }
    fputc('"', out);
}
