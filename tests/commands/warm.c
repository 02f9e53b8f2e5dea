/* Preloaded into a command by warm.py, this stops the command once its libraries are ready, and then forks it
 * for each request. The child runs the command's own main. Loading libtorch takes longer than most of the
 * tests' commands do, and so it happens once.
 *
 * A request is one message on the socket of standard input, with the files for standard output and error
 * attached. Its texts each end with a NUL: the working directory, the number of arguments, the arguments, and
 * the environment. The answers are the child's process id, and then its status from waitpid. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_BYTES = 1 << 17, STREAMS = 2, BROKEN = 98 };

typedef int main_function(int argc, char **argv, char **environment);
typedef int start_function(main_function *main, int argc, char **argv, void *init, void *fini,
                           void *loader_fini, void *stack_end);

static main_function *command_main;

typedef struct {
    char bytes[MAX_BYTES];
    size_t size;
    int streams[STREAMS];
} request;

/* Ends the process once the socket is closed. */
static void receive(request *r)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof r->streams)];
    struct iovec text = {.iov_base = r->bytes, .iov_len = sizeof r->bytes};
    struct msghdr message = {
        .msg_iov = &text, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t size = recvmsg(STDIN_FILENO, &message, MSG_CMSG_CLOEXEC);
    if (size <= 0 || !CMSG_FIRSTHDR(&message) || (message.msg_flags & MSG_TRUNC))
        _exit(BROKEN);
    r->size = (size_t)size;
    memcpy(r->streams, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof r->streams);
}

static char *after(char *text)
{
    return text + strlen(text) + 1;
}

static int run(request *r)
{
    static char *arguments[MAX_BYTES];
    int nothing = open("/dev/null", O_RDONLY);
    if (chdir(r->bytes) != 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(r->streams[0], STDOUT_FILENO) < 0 || dup2(r->streams[1], STDERR_FILENO) < 0)
        _exit(BROKEN);
    close(nothing);

    char *text = after(r->bytes);
    int count = (int)strtol(text, NULL, 10);
    for (int i = 0; i < count; i++)
        arguments[i] = text = after(text);
    clearenv();
    for (text = after(text); text < r->bytes + r->size; text = after(text))
        putenv(text);
    return command_main(count, arguments, environ);
}

static void answer(int number)
{
    if (send(STDIN_FILENO, &number, sizeof number, MSG_NOSIGNAL) < 0)
        _exit(BROKEN);
}

/* Returns only in a child. */
static int serve(int argc, char **argv, char **environment)
{
    (void)argc, (void)argv, (void)environment;
    static request r;
    for (;;) {
        receive(&r);
        pid_t child = fork();
        if (child == 0)
            return run(&r);
        for (int i = 0; i < STREAMS; i++)
            close(r.streams[i]);

        int status;
        answer(child);
        if (child < 0 || waitpid(child, &status, 0) != child)
            _exit(BROKEN);
        answer(status);
    }
}

/* glibc calls main from this, after all constructors. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __libc_start_main(main_function *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
                      void *stack_end)
{
    command_main = main;
    start_function *start = (start_function *)dlsym(RTLD_NEXT, "__libc_start_main");
    return start(serve, argc, argv, init, fini, loader_fini, stack_end);
}
