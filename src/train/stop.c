#include "train/stop.h"

#include "base/date.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>

static atomic_bool signalled;
static double stop_time = INFINITY;
/* What SIGINT did before training, and what a second one does. */
static struct sigaction interrupt;

static void on_signal(int number)
{
    signalled = true;
    if (number == SIGINT)
        sigaction(SIGINT, &interrupt, NULL);
}

void tl_stop_catch_signals(void)
{
    /* Each stage of a job calls this. */
    static bool caught;
    if (caught)
        return;
    caught = true;

    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGINT, &action, &interrupt);

    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

void tl_stop_at(double time)
{
    stop_time = time;
}

bool tl_stop_signalled(void)
{
    return signalled;
}

bool tl_stop_requested(void)
{
    return signalled || tl_clock() >= stop_time;
}
