#include "nowcast/radar/echo.h"

const tl_echo_terms tl_echoes[TL_ECHOES] = {
    [TL_RAIN_RATE] = {.name = "rain_rate", .standard_name = "lwe_precipitation_rate", .units = "mm h-1"},
    [TL_VIL] = {.name = "vil", .standard_name = "", .units = "1"},
    [TL_BRIGHTNESS] = {.name = "brightness", .standard_name = "", .units = "1"}};
