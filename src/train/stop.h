/* stop.h: the signals and the time limit that make training save and stop. */
#pragma once
#include <stdbool.h>

/* From here on, SIGTERM, SIGUSR1, SIGHUP and a first SIGINT ask training to stop. Under nohup, SIGHUP stays
 * ignored. */
void tl_stop_catch_signals(void);
/* `time` is by tl_clock, and INFINITY for never. */
void tl_stop_at(double time);
/* Whether this rank has had one of the signals. */
bool tl_stop_signalled(void);
/* Whether it has had one, or its time has come. */
bool tl_stop_requested(void);
