// Stands in for an NFS or Lustre mount that has no locks and no extended attributes.
#include <cerrno>
#include <cstddef>

extern "C" int flock(int /*descriptor*/, int /*operation*/) {
  errno = ENOLCK;
  return -1;
}

extern "C" int setxattr(const char* /*path*/, const char* /*name*/, const void* /*value*/,
                        std::size_t /*size*/, int /*flags*/) {
  errno = ENOTSUP;
  return -1;
}
