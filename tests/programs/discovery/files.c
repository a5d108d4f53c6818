// Reaches the files of AMD's driver in each way that the C library offers, and prints each GPU's ISA.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define NODES "/sys/class/kfd/kfd/topology/nodes"

static void *reach(void *path) {
    // The fortified forms are for flags that the compiler cannot see.
    volatile int flags = O_RDONLY;
    struct stat status;
    struct statx extended;
    char resolved[PATH_MAX];
    errno = 0;
    CHECK(access(path, R_OK) == 0 && errno == 0);
    CHECK(faccessat(AT_FDCWD, path, R_OK, 0) == 0);
    CHECK(close(open(path, O_RDONLY)) == 0 && close(open(path, flags)) == 0);
    CHECK(close(openat(AT_FDCWD, path, O_RDONLY)) == 0 && close(openat(AT_FDCWD, path, flags)) == 0);
    CHECK(stat(path, &status) == 0 && lstat(path, &status) == 0);
    CHECK(fstatat(AT_FDCWD, path, &status, 0) == 0);
    CHECK(statx(AT_FDCWD, path, 0, STATX_TYPE, &extended) == 0);
    CHECK(realpath(path, resolved));
    int (*found)(const char *, int) = dlsym(RTLD_DEFAULT, "access");
    CHECK(found(path, F_OK) == 0);
    return NULL;
}

static void other_paths_are_as_ever(void) {
    char *volatile null = NULL;
    struct stat status;
    CHECK(access(NODES "/99", F_OK) == -1 && errno == ENOENT);
    CHECK(access("/sys/class/kfd2", F_OK) == -1 && errno == ENOENT);
    CHECK(access("sys/class/kfd", F_OK) == -1 && errno == ENOENT);
    CHECK(access(null, F_OK) == -1 && errno == EFAULT);
    umask(0);
    CHECK(close(open("made", O_CREAT | O_WRONLY, 0640)) == 0);
    CHECK(stat("made", &status) == 0 && (status.st_mode & 0777) == 0640 && unlink("made") == 0);
}

int main(int argc, char **argv) {
    // What a program sets counts, and it may leave its children to the kernel.
    for (int i = 1; i < argc; i++) CHECK(putenv(argv[i]) == 0);
    signal(SIGCHLD, SIG_IGN);

    char *paths[] = {NODES "/1/properties", "/sys/devices/virtual/kfd/kfd/topology/nodes/",
                     "/sys//module/./amdgpu/initstate", "/dev/kfd"};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, reach, paths[i]) == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    other_paths_are_as_ever();

    glob_t matches;
    CHECK(glob(NODES "/*/gpu_id", 0, NULL, &matches) == 0);
    DIR *nodes = opendir(NODES);
    CHECK(nodes);
    size_t count = 0;
    for (struct dirent *node; (node = readdir(nodes));) count += node->d_name[0] != '.';
    CHECK(closedir(nodes) == 0 && count == matches.gl_pathc);
    globfree(&matches);

    for (size_t node = 0; node < count; node++) {
        char path[100], name[64];
        unsigned long value;
        snprintf(path, sizeof path, NODES "/%zu/properties", node);
        FILE *file = fopen(path, "r");
        CHECK(file);
        while (fscanf(file, "%63s %lu", name, &value) == 2)
            if (!strcmp(name, "gfx_target_version")) printf("%lu ", value);
        fclose(file);
    }
    return 0;
}
