#include "base/team.h"

#include "base/ctx.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A thread that shares its core with a busy one waits half the time. Less comes from short tasks. */
static const double tolerated_waiting = 0.3;

/* In periods. A task that soon ends, such as reading a date, then costs only a short rest, and under a
 * lasting load the full team is tried less than a hundredth of the time. */
enum { FIRST_PAUSE = 2, PAUSE_GROWTH = 4, LONGEST_PAUSE = 128 };

int tl_team_size(const tl_team *team, int threads)
{
    return TL_MAX(1, threads - team->resting);
}

void tl_team_review(tl_team *team, int threads, double waiting)
{
    int size = tl_team_size(team, threads);
    if (size > 1 && waiting > tolerated_waiting) {
        if (team->resting == 0) {
            team->pause = TL_MIN(TL_MAX(FIRST_PAUSE, team->pause * PAUSE_GROWTH), LONGEST_PAUSE);
            team->until_back = team->pause;
        }
        team->resting += (int)fmin(ceil(waiting - tolerated_waiting), size - 1);
    } else if (team->resting == 0) {
        team->pause = 0;
    }

    if (team->resting > 0 && team->until_back-- == 0)
        team->resting = 0;
}

/* The file has the nanoseconds on a core, those on a run queue, and the count of time slices. */
double tl_waited_for_a_core(void)
{
    char line[80] = "", *after_running;
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (!file)
        return 0;
    bool was_read = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    return was_read && strtod(line, &after_running) > 0 ? strtod(after_running, NULL) * 1e-9 : 0;
}
