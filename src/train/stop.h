/* stop.h: the three things that make training save and stop early: a signal, the time limit and the caller.
 * Each rank has its own signals and clock, so the ranks agree through tl_comm_any before they act. */
#pragma once
#include <stdbool.h>

/* One for all stages of a job. */
typedef struct {
    bool catches_signals;
    double started;  /* by tl_clock; train.time_limit counts from it */
    double deadline; /* by tl_clock; INFINITY for none */
    bool asked;      /* by the progress callback */
} tl_stop;

/* Starts the job's clock. */
tl_stop tl_stop_new(bool catches_signals);
/* If the job catches signals, SIGTERM, SIGUSR1, SIGHUP and a first SIGINT ask training to stop from here on.
 * Under nohup, SIGHUP stays ignored. */
void tl_stop_catch_signals(const tl_stop *stop);
/* Whether this rank has had one of those signals. */
bool tl_stop_signalled(const tl_stop *stop);
/* Whether this rank has any of the three reasons to stop. NULL stands for work that cannot be stopped. */
bool tl_stop_requested(const tl_stop *stop);
