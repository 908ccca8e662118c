// Loaded into git and rm within a run. They remove a file and make it anew, or rename another over it, and a mount
// refuses both. So this does the same to the private copy that is mounted there. The mount stays the wall: a program
// that goes round this library only fails.
//
// A removed file is an empty one with a special time, so any write brings it back. DOORWARD_HELD lists the names that
// are mounted, each between slashes.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// On a 64-bit system a function and its twin for large files take the same types.
#define EXPORT(function, name) extern __typeof__(function) export_##name __asm__(#name) __attribute__((alias(#function)))

static const struct timespec REMOVED_AT[2] = {{1, 1}, {1, 1}};
// A folder that still holds a mount cannot go. It gets a name that begins so, and doorward removes it after the run.
static const char REMOVED_FOLDER[] = ".doorward-removed-";

static const char *name_of(const char *path) {
    const char *name = path;
    for (const char *place = path; *place; place++)
        if (*place == '/' && place[1] && place[1] != '/') name = place + 1;
    return name;
}

static bool is_mounted_name(const char *path) {
    const char *names = getenv("DOORWARD_HELD"), *name = name_of(path);
    size_t length = strcspn(name, "/");
    for (const char *slash = names; slash && *slash; slash = strchr(slash + 1, '/'))
        if (length && !strncmp(slash + 1, name, length) && slash[length + 1] == '/') return true;
    return false;
}

static bool has_mark(const struct stat *found) {
    return found->st_mtim.tv_sec == REMOVED_AT[1].tv_sec && found->st_mtim.tv_nsec == REMOVED_AT[1].tv_nsec;
}

// It follows a link, since that is what is mounted over git's configuration.
static bool is_removed(int folder, const char *path) {
    struct stat found;
    int error = errno;
    bool is_marked = is_mounted_name(path) && !fstatat(folder, path, &found, 0) && S_ISREG(found.st_mode) &&
                     !found.st_size && has_mark(&found);
    errno = error;
    return is_marked;
}

static int fail(int error) {
    errno = error;
    return -1;
}

static int open_file(int folder, const char *path, int flags, mode_t mode) {
    return (int)syscall(SYS_openat, folder, path, flags, mode);
}

static struct dirent *next_entry(DIR *listing) {
    static struct dirent *(*next)(DIR *);
    if (!next) next = (struct dirent *(*)(DIR *))dlsym(RTLD_NEXT, "readdir");
    return next(listing);
}

static bool holds_only_removed(int parent, const char *path) {
    int folder = open_file(parent, path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC, 0);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    bool is_empty = listing;
    for (struct dirent *entry; is_empty && (entry = next_entry(listing));) {
        const char *name = entry->d_name;
        struct stat found;
        if (!strcmp(name, ".") || !strcmp(name, "..") || is_removed(folder, name)) continue;
        is_empty = !fstatat(folder, name, &found, AT_SYMLINK_NOFOLLOW) && S_ISDIR(found.st_mode) && has_mark(&found) &&
                   holds_only_removed(folder, name);
    }
    if (listing) closedir(listing);
    return is_empty;
}

static int remove_folder(int parent, const char *path, int error) {
    struct stat found;
    char aside[4096];
    bool is_mount = error == EBUSY;
    if (is_mount && !is_mounted_name(path) && strncmp(name_of(path), "worktrees", 9)) return fail(error);
    if (!holds_only_removed(parent, path)) return fail(ENOTEMPTY);
    if (fstatat(parent, path, &found, 0) || utimensat(parent, path, REMOVED_AT, 0)) return fail(error);
    if (is_mount) return 0;
    int length = snprintf(aside, sizeof aside, "%.*s%s%llu", (int)(name_of(path) - path), path, REMOVED_FOLDER,
                          (unsigned long long)found.st_ino);
    return length < (int)sizeof aside ? renameat(parent, path, parent, aside) : fail(error);
}

static int unlink_in(int folder, const char *path, int flags) {
    if (!syscall(SYS_unlinkat, folder, path, flags)) return 0;
    int error = errno;
    if (flags & AT_REMOVEDIR) return error == EBUSY || error == ENOTEMPTY ? remove_folder(folder, path, error) : -1;
    if (error != EBUSY || !is_mounted_name(path)) return fail(error);
    if (is_removed(folder, path)) return fail(ENOENT);
    // git's files are often read-only.
    fchmodat(folder, path, 0644, 0);
    int file = open_file(folder, path, O_WRONLY | O_TRUNC | O_CLOEXEC, 0);
    if (file < 0) return fail(error);
    int outcome = futimens(file, REMOVED_AT);
    close(file);
    return outcome;
}

static int unlink_file(const char *path) { return unlink_in(AT_FDCWD, path, 0); }

static int unlink_folder(const char *path) { return unlink_in(AT_FDCWD, path, AT_REMOVEDIR); }

static int open_or_revive(const char *path, int flags, ...) {
    va_list more;
    va_start(more, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
    va_end(more);
    if (!is_removed(AT_FDCWD, path)) return open_file(AT_FDCWD, path, flags, mode);
    if (!(flags & O_CREAT)) return fail(ENOENT);
    int file = open_file(AT_FDCWD, path, flags & ~O_EXCL, mode);
    mode_t mask = umask(022);
    umask(mask);
    if (file >= 0 && (fchmod(file, mode & ~mask) || futimens(file, NULL))) return close(file), -1;
    return file;
}

static int rename_or_copy(const char *from, const char *to);
static struct dirent *next_present(DIR *listing);

static int move_entries(const char *from, const char *to, mode_t mode) {
    DIR *listing = mkdir(to, mode) ? NULL : opendir(from);
    if (!listing) return -1;
    int outcome = 0;
    for (struct dirent *entry; !outcome && (entry = next_present(listing));) {
        char source[4096], target[4096];
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
        bool fits = snprintf(source, sizeof source, "%s/%s", from, entry->d_name) < (int)sizeof source &&
                    snprintf(target, sizeof target, "%s/%s", to, entry->d_name) < (int)sizeof target;
        outcome = fits ? rename_or_copy(source, target) : fail(ENAMETOOLONG);
    }
    closedir(listing);
    return outcome ? outcome : unlink_folder(from);
}

// Between two mounts, or onto one, a file can only be copied.
static int rename_or_copy(const char *from, const char *to) {
    if (!renameat(AT_FDCWD, from, AT_FDCWD, to)) return 0;
    struct stat found;
    char piece[16384];
    int error = errno;
    if ((error != EBUSY && error != EXDEV) || fstatat(AT_FDCWD, from, &found, AT_SYMLINK_NOFOLLOW)) return fail(error);
    // A git folder stays where it is: its configuration would not come along.
    if (S_ISDIR(found.st_mode) && strncmp(name_of(from), ".git", 5)) return move_entries(from, to, found.st_mode);
    if (!S_ISREG(found.st_mode)) return fail(error);
    int source = open_file(AT_FDCWD, from, O_RDONLY | O_CLOEXEC, 0);
    if (source < 0) return fail(error);
    int target = unlink_file(to) && errno != ENOENT ? -1 : open_or_revive(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, found.st_mode);
    ssize_t length = -1;
    while (target >= 0 && (length = read(source, piece, sizeof piece)) > 0 && write(target, piece, (size_t)length) == length) continue;
    close(source);
    if (target >= 0) close(target);
    return length ? fail(error) : unlink_file(from);
}

static int status_of(const char *path, struct stat *found, int flags) {
    if (fstatat(AT_FDCWD, path, found, flags)) return -1;
    return (has_mark(found) || S_ISLNK(found->st_mode)) && is_removed(AT_FDCWD, path) ? fail(ENOENT) : 0;
}

static int stat_link(const char *path, struct stat *found) { return status_of(path, found, AT_SYMLINK_NOFOLLOW); }

static int stat_target(const char *path, struct stat *found) { return status_of(path, found, 0); }

static struct dirent *next_present(DIR *listing) {
    struct dirent *entry;
    while ((entry = next_entry(listing)) &&
           (is_removed(dirfd(listing), entry->d_name) || !strncmp(entry->d_name, REMOVED_FOLDER, sizeof REMOVED_FOLDER - 1)))
        continue;
    return entry;
}

EXPORT(unlink_in, unlinkat);
EXPORT(unlink_file, unlink);
EXPORT(unlink_folder, rmdir);
EXPORT(open_or_revive, open);
EXPORT(open_or_revive, open64);
EXPORT(rename_or_copy, rename);
EXPORT(stat_link, lstat);
EXPORT(stat_link, lstat64);
EXPORT(stat_target, stat);
EXPORT(stat_target, stat64);
EXPORT(next_present, readdir);
EXPORT(next_present, readdir64);

// git's own helpers need this library too. Its hooks do not, and a sanitiser refuses to start after another library.
__attribute__((constructor)) static void leave_other_programs_alone(int count, char **words) {
    char *preload = getenv("LD_PRELOAD");
    program_invocation_name = program_invocation_short_name;
    bool is_script_of_git = count > 1 && !strncmp(name_of(words[1]), "git-", 4);
    if (!preload || !strncmp(program_invocation_short_name, "git", 3) || is_script_of_git) return;
    const char *others = strchr(preload, ':');
    others = others ? others + 1 : "";
    memmove(preload, others, strlen(others) + 1);
}
