#include "dataset/forcings.h"

#include "geo/sphere.h"

#include <strings.h>
#include <time.h>

/* Sums a Fourier series over the year. terms: [harmonic, cosine and sine], in degrees. Returns radians. */
static double fourier_series(const double terms[4][2], double year)
{
    double sum = 0;
    for (int n = 0; n < 4; n++)
        sum += terms[n][0] * cos(n * year) + terms[n][1] * sin(n * year);
    return TL_RADIANS(sum);
}

tl_moment tl_moment_at(int64_t time)
{
    static const double declination[4][2] = {
        {0.396372}, {-22.91327, 4.02543}, {-0.387205, 0.051967}, {-0.154527, 0.084798}};
    static const double equation_of_time[4][2] = {{0.004297}, {0.107029, -1.837877}, {-0.837378, -2.340475}};

    struct tm date;
    gmtime_r(&(time_t){time}, &date);
    double day = (date.tm_hour * 3600 + date.tm_min * 60 + date.tm_sec) / 86400.0;
    double year = 2 * M_PI * (date.tm_yday + day) / 365.25;

    /* earthkit's sun moves by whole hours. */
    double sun_hour = M_PI * (date.tm_hour - 12) / 12 + fourier_series(equation_of_time, year);
    return (tl_moment){.year = year,
                       .day = 2 * M_PI * day,
                       .declination = fourier_series(declination, year),
                       .sun_hour = sun_hour};
}

#define FORCING(name, value)                                                                                 \
    static double name(const tl_moment *m, double latitude, double longitude)                                \
    {                                                                                                        \
        (void)m, (void)latitude, (void)longitude;                                                            \
        return value;                                                                                        \
    }

FORCING(cos_latitude, cos(latitude))
FORCING(sin_latitude, sin(latitude))
FORCING(cos_longitude, cos(longitude))
FORCING(sin_longitude, sin(longitude))
FORCING(cos_julian_day, cos(m->year))
FORCING(sin_julian_day, sin(m->year))
FORCING(cos_local_time, cos(m->day + longitude))
FORCING(sin_local_time, sin(m->day + longitude))
FORCING(insolation, fmax(0, sin(m->declination) * sin(latitude) +
                                cos(m->declination) * cos(latitude) * cos(m->sun_hour + longitude)))

/* The first TL_USUAL_FORCINGS are the usual ones. */
static const struct {
    const char *name;
    tl_forcing *compute;
} known[] = {{"cos_latitude", cos_latitude},     {"sin_latitude", sin_latitude},
             {"cos_longitude", cos_longitude},   {"sin_longitude", sin_longitude},
             {"cos_julian_day", cos_julian_day}, {"sin_julian_day", sin_julian_day},
             {"cos_local_time", cos_local_time}, {"sin_local_time", sin_local_time},
             {"insolation", insolation},         {"cos_solar_zenith_angle", insolation}};

tl_forcing *tl_forcing_named(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(known); i++)
        if (strcasecmp(name, known[i].name) == 0)
            return known[i].compute;
    return NULL;
}

const char *tl_forcing_usual_name(int index)
{
    return known[index].name;
}
