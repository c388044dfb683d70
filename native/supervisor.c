/*
 * The default executor's supervisor, which holds no privilege. Only skerry calls it:
 *
 *   skerry-supervisor STATE_DIR WORK_DIR GRACE_MS OWNER_PID NICENESS CPUS PROGRAM [ARG...]
 *
 * CPUS is a list of processor numbers with commas between them, or empty for all.
 * With an empty STATE_DIR, as in a health probe, no records are written.
 * Nor with "-", for `skerry exec`: PROGRAM then leads a session, and its exit code becomes ours.
 */
#include "report.h"
#include "supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STATE_DIR = 1, WORK_DIR, GRACE_MS, OWNER_PID, NICENESS, CPUS, PROGRAM };

static void pin(char *list)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (char *cpu = strtok(list, ","); cpu; cpu = strtok(NULL, ","))
        CPU_SET((size_t)atoi(cpu), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("cannot pin the container to its processors");
}

/* A site may shield the daemon from the OOM killer. Its jobs must not inherit that. */
static void raise_oom_score(void)
{
    char sign;
    int fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (fd >= 0 && read(fd, &sign, 1) == 1 && sign == '-' && write(fd, "0", 1) != 1)
        fail("cannot set the container's OOM score");
}

static void start(void *context)
{
    char **argv = context;
    raise_oom_score();
    if (chdir(argv[WORK_DIR]) != 0)
        fail("cannot enter %s", argv[WORK_DIR]);

    errno = 0;
    if (nice(atoi(argv[NICENESS])) == -1 && errno)
        fail("cannot add %s to the container's niceness", argv[NICENESS]);
    if (*argv[CPUS])
        pin(argv[CPUS]);

    execve(argv[PROGRAM], argv + PROGRAM, (char *[]){NULL});
    fail("cannot run %s", argv[PROGRAM]);
}

int main(int argc, char **argv)
{
    if (argc <= PROGRAM) {
        fputs("This program is a part of skerry. To start a container, use `skerry run`.\n", stderr);
        return 2;
    }

    detach();
    bool session = strcmp(argv[STATE_DIR], "-") == 0, recorded = *argv[STATE_DIR] && !session;
    struct supervision job = {
        .state_dir = recorded ? open(argv[STATE_DIR], O_PATH | O_DIRECTORY | O_CLOEXEC) : -1,
        .state_path = session ? NULL : argv[STATE_DIR],
        .grace_ms = atol(argv[GRACE_MS]),
        .owner = atoi(argv[OWNER_PID]),
        .init_pipe = -1,
        .own_session = session,
        .start = start,
        .context = argv,
    };
    if (recorded && job.state_dir < 0)
        fail("cannot open %s", argv[STATE_DIR]);

    int status = supervise(&job);
    return session ? exit_code(status) : 0;
}
