#include "base/temporary.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The owner of an entry that is unused, and of one whose path is being written. */
enum { FREE = 0, FILLING = -1 };
enum { MAX_DEPTH = 64, LISTING_BYTES = 2048 };

/* A signal handler walks the list, so its entries are used again but never freed. */
typedef struct entry {
    struct entry *next;
    _Atomic pid_t owner; /* a forked process inherits its parent's entries, and must leave them alone */
    char path[PATH_MAX];
} entry;

static _Atomic(entry *) entries;

/* It uses only system calls, since readdir and nftw allocate memory. */
static void remove_at(int parent, const char *name, int depth)
{
    if (unlinkat(parent, name, 0) == 0 || depth > MAX_DEPTH)
        return;
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;

    alignas(struct dirent64) char listing[LISTING_BYTES];
    for (;;) {
        long size = syscall(SYS_getdents64, folder, listing, sizeof listing);
        if (size <= 0)
            break;
        for (const char *at = listing; at < listing + size; at += ((const struct dirent64 *)at)->d_reclen) {
            const char *child = at + offsetof(struct dirent64, d_name);
            if (strcmp(child, ".") != 0 && strcmp(child, "..") != 0)
                remove_at(folder, child, depth + 1);
        }
    }

    close(folder);
    unlinkat(parent, name, AT_REMOVEDIR);
}

void tl_remove_tree(const char *path)
{
    remove_at(AT_FDCWD, path, 0);
}

static entry *take_entry(void)
{
    for (entry *e = entries; e; e = e->next)
        if (atomic_compare_exchange_strong(&e->owner, &(pid_t){FREE}, FILLING))
            return e;

    entry *e = tl_calloc(1, sizeof *e);
    e->owner = FILLING;
    do
        e->next = entries;
    while (!atomic_compare_exchange_weak(&entries, &(entry *){e->next}, e));
    return e;
}

static void release(void *object)
{
    entry *e = object;
    tl_remove_tree(e->path);
    e->owner = FREE;
}

void tl_temporary_own(tl_ctx *ctx, const char *path)
{
    /* The system creates nothing under so long a path. */
    if (strlen(path) >= PATH_MAX)
        return;

    entry *e = take_entry();
    memcpy(e->path, path, strlen(path) + 1);
    e->owner = getpid();
    tl_own(ctx, e, release);
}

void tl_temporary_end(int signal_number)
{
    for (const entry *e = entries; e; e = e->next)
        if (e->owner == getpid())
            tl_remove_tree(e->path);

    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    signal(signal_number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(signal_number);
    /* The first process of a container survives a signal that has no handler. */
    _exit(128 + signal_number);
}

/* The main thread writes the files, so it must be the one that is interrupted. */
static void on_signal(int number)
{
    if (syscall(SYS_gettid) == getpid())
        tl_temporary_end(number);
    else
        syscall(SYS_tgkill, getpid(), getpid(), number);
}

void tl_temporary_catch_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, before;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(numbers[i], &action, NULL);
}
