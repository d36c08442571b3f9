/* Preloaded, this makes every file lock fail with the errno in $ERR: 38 (ENOSYS) as on Lustre
   mounted without flock, or 37 (ENOLCK) as on NFS without a lock daemon. With 0, every lock
   is granted, as if each process ran on its own node of a file system with local locks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>

#define WITHOUT_LOCKS(name)                                                              \
  int name(int file, int command, ...) {                                                 \
    va_list rest;                                                                        \
    va_start(rest, command);                                                             \
    void *argument = va_arg(rest, void *);                                               \
    va_end(rest);                                                                        \
    if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) {               \
      errno = atoi(getenv("ERR"));                                                       \
      if (command == F_GETLK && !errno) ((struct flock *)argument)->l_type = F_UNLCK;    \
      return errno ? -1 : 0;                                                             \
    }                                                                                    \
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, #name))(file, command, argument);   \
  }

WITHOUT_LOCKS(fcntl)
WITHOUT_LOCKS(fcntl64)
