// Gives the kernel work of known amounts. Each argument names a chore, or is a pause in seconds.
// Chores that need a disk take /dev/loop1, and a file system at /mnt.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TIMES(count) for (int turn = 0; turn < (count); turn++)
/* Arm has only `openat`. */
#ifdef SYS_open
#define OPEN(...) syscall(SYS_open, __VA_ARGS__)
#else
#define OPEN(...) syscall(SYS_openat, AT_FDCWD, __VA_ARGS__)
#endif
#define MUST(call) must((long)(call), #call)

static char block[1 << 20] __attribute__((aligned(4096)));

static long must(long result, const char *call) {
    if (result == -1) {
        perror(call);
        exit(1);
    }
    return result;
}

static void rest(long milliseconds) {
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    syscall(SYS_nanosleep, &time, NULL);
}

static void calls(void) {
    int ends[2], waiting;
    TIMES(1000) getppid();
    TIMES(20) {
        int file = MUST(OPEN("/proc/version", O_RDONLY));
        MUST(read(file, block, 1000));
        close(file);
    }
    TIMES(7) OPEN("/no/such.tar.gz", O_RDONLY);
    MUST(pipe(ends));
    TIMES(5) MUST(ioctl(ends[0], FIONREAD, &waiting));
    MUST(setpriority(PRIO_PROCESS, 0, -1));
}

static void files(void) {
    int file = MUST(OPEN("/mnt/data", O_RDWR | O_TRUNC));
    TIMES(64) MUST(write(file, block, 4096));
    MUST(fsync(file));
    lseek(file, 0, SEEK_SET);
    TIMES(32) MUST(read(file, block, 4096));
    MUST(fchmod(file, 0640));
    close(file);
}

static void full(void) {
    int file = MUST(open("/mnt/filler", O_WRONLY | O_CREAT, 0600));
    while (write(file, block, sizeof block) > 0) {}
    close(file);
    unlink("/mnt/filler");
}

static void disk(void) {
    int device = MUST(open("/dev/loop1", O_RDWR | O_DIRECT));
    TIMES(25) MUST(pread(device, block, 8192, turn * 16384));
    TIMES(10) MUST(pwrite(device, block, 4096, 4096 + turn * 4096));
    close(device);
}

static void asynchronous(void) {
    aio_context_t context = 0;
    struct io_event done;
    int file = MUST(open("/mnt/data", O_WRONLY | O_DIRECT | O_TRUNC));
    struct iocb request = {.aio_fildes = file, .aio_lio_opcode = IOCB_CMD_PWRITE,
                           .aio_buf = (long)block, .aio_nbytes = 12288};
    struct iocb *list[] = {&request};
    MUST(syscall(SYS_io_setup, 1, &context));
    MUST(syscall(SYS_io_submit, context, 1, list));
    MUST(syscall(SYS_io_getevents, context, 1, 1, &done, NULL));
}

static void *allocate(void *unused) {
    void *volatile memory = malloc(100);
    free(memory);
    return unused;
}

static void children(void) {
    pthread_t thread;
    TIMES(5) {
        pid_t child = MUST(fork());
        if (child == 0)
            MUST(execl("/bin/true", "true", "marked", NULL));
        waitpid(child, NULL, 0);
    }
    TIMES(3) {
        pthread_create(&thread, NULL, allocate, NULL);
        pthread_join(thread, NULL);
    }
}

static void notice(int number) { (void)number; }

static void signals(void) {
    signal(SIGUSR1, notice);
    TIMES(9) kill(getpid(), SIGUSR1);
    pid_t child = MUST(fork());
    if (child == 0)
        pause();
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void sleeps(void) {
    struct timespec time = {0, 5000000};
    struct sembuf up = {.sem_num = 2, .sem_op = 1};
    int *word = (int *)MUST(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    TIMES(4) rest(20);
    TIMES(3) poll(NULL, 0, 5);
    TIMES(2) syscall(SYS_futex, word, FUTEX_WAIT, 0, &time);
    int set = MUST(semget(IPC_PRIVATE, 3, 0600));
    MUST(semop(set, &up, 1));
    semctl(set, 0, IPC_RMID);
}

static int open_socket(int type, int port, int (*use)(int, __CONST_SOCKADDR_ARG, socklen_t)) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int own = MUST(socket(AF_INET, type, 0)), yes = 1;
    setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    MUST(use(own, &address, sizeof address));
    return own;
}

static void connect_pair(int *client, int *server) {
    int listener = open_socket(SOCK_STREAM, 7070, bind);
    MUST(listen(listener, 1));
    *client = open_socket(SOCK_STREAM, 7070, connect);
    *server = MUST(accept(listener, NULL, NULL));
    close(listener);
}

static void stream(void) {
    int client, server;
    connect_pair(&client, &server);
    TIMES(10) {
        MUST(write(client, block, 1024));
        MUST(read(server, block, 1024));
        MUST(write(server, block, 10));
        MUST(read(client, block, 10));
    }
    close(client);
    close(server);
}

static void congestion(void) {
    int client, server, bytes = 4096;
    struct timeval patience = {0, 50000};
    connect_pair(&client, &server);
    setsockopt(client, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    MUST(write(client, block, sizeof block));
    close(server);
    close(client);
}

static void datagrams(void) {
    int server = open_socket(SOCK_DGRAM, 7071, bind), client = open_socket(SOCK_DGRAM, 7071, connect);
    TIMES(6) {
        MUST(write(client, "six packets", 11));
        MUST(read(server, block, 100));
    }
    TIMES(3) MUST(write(open_socket(SOCK_DGRAM, 7072, connect), "lost", 4));
}

// A listener whose queue is full drops the first packet of a connection, which is then sent again.
static void retransmission(void) {
    int listener = open_socket(SOCK_STREAM, 7073, bind);
    struct sockaddr_in address = {AF_INET, htons(7073), {htonl(INADDR_LOOPBACK)}, {0}};
    MUST(listen(listener, 0));
    open_socket(SOCK_STREAM, 7073, connect);
    connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), &address, sizeof address);
    rest(1500);
}

static void device(void) {
    struct ifreq request = {.ifr_name = "dummy0", .ifr_mtu = 1400};
    MUST(syscall(SYS_finit_module, MUST(open("/spare/dummy.ko", O_RDONLY)), "numdummies=1", 0));
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFMTU, &request));
    MUST(syscall(SYS_delete_module, "dummy", 0));
}

static void faults(void) {
    char *pages = (char *)MUST(mmap((void *)0x50000000, 50 * 4096, PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    TIMES(50) pages[turn * 4096] = 1;
    mmap(NULL, 1L << 40, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void huge(void) {
    long size = 2 << 20;
    char *pages = (char *)MUST(mmap((void *)0x60000000, 3 * size, PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    MUST(madvise(pages, 3 * size, MADV_HUGEPAGE));
    TIMES(3) pages[turn * size] = 1;
}

static void collapse(void) {
    char *pages = (char *)MUST(mmap((void *)0x60000000, 2 << 20, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    pages[0] = 1;
    MUST(madvise(pages, 2 << 20, MADV_COLLAPSE));
}

static void copy(void) {
    char *page = (char *)MUST(mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0));
    *page = 1;
    if (MUST(fork()) == 0)
        _exit(++*page);
    wait(NULL);
}

// From here on, the kernel writes each system call to its audit log.
static void audit(void) {
    struct sock_filter verdict = BPF_STMT(BPF_RET, SECCOMP_RET_LOG);
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){1, &verdict}));
    getppid();
}

// It asks for more memory than its control group may have, so its file's pages are taken back.
static void reclaim(void) {
    MUST(write(MUST(open("/groups/small/cgroup.procs", O_WRONLY)), "0", 1));
    int file = MUST(open("/dev/loop1", O_RDONLY));
    while (read(file, block, sizeof block) > 0) {}
}

static void migrations(void) {
    TIMES(6) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(turn % 2, &cpus);
        MUST(sched_setaffinity(0, sizeof cpus, &cpus));
    }
}

static void descriptors(void) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40}));
    while (dup(0) >= 0) {}
    rest(10);
}

static void setting(void) { MUST(read(MUST(open("/proc/sys/vm/dirty_ratio", O_RDONLY)), block, 10)); }

static void terminal(void) {
    MUST(write(MUST(open("/dev/ptmx", O_RDWR)), "typed", 5));
}

static void console(void) { MUST(write(MUST(open("/dev/ttyS0", O_WRONLY)), "\n", 1)); }

static void flush(void) {
    MUST(write(MUST(open("/mnt/data", O_WRONLY)), block, 4096));
    sync();
}

static void seeks(void) { TIMES(30000) lseek(100 + turn % 3, ((long)turn * turn * 37 + 11) % 5000, SEEK_SET); }

static void lag(void) {
    TIMES(120) rest(1);
    rest(1000);
}

__attribute__((noinline)) static void spin(void) {
    for (time_t end = time(NULL) + 2; time(NULL) < end;)
        for (volatile int turn = 0; turn < 1000000; turn++) {}
}

int main(int count, char **words) {
#define CHORE(name) {#name, name}
    struct { const char *name; void (*run)(void); } all[] = {
        CHORE(calls), CHORE(files), CHORE(full), CHORE(disk), CHORE(asynchronous), CHORE(children),
        CHORE(signals), CHORE(sleeps), CHORE(stream), CHORE(congestion), CHORE(datagrams),
        CHORE(retransmission), CHORE(device), CHORE(faults), CHORE(huge), CHORE(reclaim),
        CHORE(migrations), CHORE(descriptors), CHORE(setting), CHORE(terminal), CHORE(console),
        CHORE(flush), CHORE(collapse), CHORE(copy), CHORE(audit), CHORE(seeks), CHORE(lag), CHORE(spin)};
    for (int word = 1; word < count; word++) {
        if (atof(words[word]) > 0)
            rest(atof(words[word]) * 1000);
        TIMES((int)(sizeof all / sizeof *all)) {
            if (strcmp(words[word], all[turn].name) == 0)
                all[turn].run();
        }
    }
}
