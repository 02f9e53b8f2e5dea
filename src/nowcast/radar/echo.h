/* echo.h: the quantities that a nowcaster predicts. Whatever a radar file holds is converted to
 * one of them. */
#pragma once

typedef enum {
    TL_RAIN_RATE,  /* mm/h, from rates, accumulations or reflectivity */
    TL_VIL,        /* SEVIR's vertically integrated liquid, in its own units of 0 to 255 */
    TL_BRIGHTNESS, /* of the N-body simulation, from 0 to 1 */
    TL_ECHOES
} tl_echo;

/* How netCDF files describe an echo. The standard name may be "". */
typedef struct {
    const char *name, *standard_name, *units;
} tl_echo_terms;

extern const tl_echo_terms tl_echoes[TL_ECHOES];
