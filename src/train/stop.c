#include "train/stop.h"

#include "base/date.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>

static atomic_bool signalled;
/* What SIGINT did before training, and what a second one does. */
static struct sigaction interrupt;

static void on_signal(int number)
{
    signalled = true;
    if (number == SIGINT)
        sigaction(SIGINT, &interrupt, NULL);
}

tl_stop tl_stop_new(bool catches_signals)
{
    return (tl_stop){.catches_signals = catches_signals, .started = tl_clock(), .deadline = INFINITY};
}

void tl_stop_catch_signals(const tl_stop *stop)
{
    /* Each stage of a job calls this. */
    static bool caught;
    if (caught || !stop->catches_signals)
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

bool tl_stop_signalled(const tl_stop *stop)
{
    return stop->catches_signals && signalled;
}

bool tl_stop_requested(const tl_stop *stop)
{
    return stop && (stop->asked || tl_stop_signalled(stop) || tl_clock() >= stop->deadline);
}
