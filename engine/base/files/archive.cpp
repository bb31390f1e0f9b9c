#include "engine/base/files/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <system_error>

#include "engine/base/error.h"

namespace shardvox {
namespace {

std::string_view or_empty(const char* text) {
  return text != nullptr ? text : "";
}

}  // namespace

ArchiveReader::ArchiveReader(const fs::path& path, Kind kind)
    : file_(path, File::Mode::read), handle_(archive_read_new(), archive_read_free) {
  archive* const reader = handle_.get();
  if (kind == Kind::tar) archive_read_support_format_tar(reader);
  if (kind == Kind::zip) archive_read_support_format_zip_seekable(reader);
  if (kind == Kind::stream) {
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_raw(reader);
    archive_read_support_format_empty(reader);
  }
  if (archive_read_open_fd(reader, file_.descriptor(), kind == Kind::stream ? 1 << 16 : 4096) !=
      ARCHIVE_OK)
    refuse();
  if (kind == Kind::stream) empty_ = !next();
}

bool ArchiveReader::compressed() const {
  return archive_filter_count(handle_.get()) > 1;
}

std::optional<ArchiveReader::Member> ArchiveReader::next() {
  archive_entry* entry = nullptr;
  do {
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    // A warning is about a name that the locale cannot spell, whose bytes are kept.
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) refuse();
  } while (archive_entry_filetype(entry) == AE_IFDIR);
  const bool deflated = archive_format(handle_.get()) == ARCHIVE_FORMAT_ZIP &&
                        !or_empty(archive_format_name(handle_.get())).ends_with("(uncompressed)");
  return Member{std::string(or_empty(archive_entry_pathname(entry))),
                archive_filter_bytes(handle_.get(), 0), archive_entry_size(entry),
                archive_entry_filetype(entry) == AE_IFREG &&
                    archive_entry_hardlink(entry) == nullptr &&
                    archive_entry_sparse_count(entry) == 0 && !deflated};
}

std::size_t ArchiveReader::read(std::span<char> to) {
  std::size_t filled = 0;
  while (!empty_ && filled < to.size()) {
    const la_ssize_t count = archive_read_data(handle_.get(), &to[filled], to.size() - filled);
    if (count < 0) refuse();
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

void ArchiveReader::refuse() const {
  throw InputError("cannot read {}: {}. Fetch or copy it again", file_.path().string(),
                   or_empty(archive_error_string(handle_.get())));
}

ZipWriter::ZipWriter(const fs::path& path)
    : file_(path, File::Mode::create), handle_(archive_write_new(), archive_write_free) {
  archive_write_set_format_zip(handle_.get());
  archive_write_zip_set_compression_store(handle_.get());
  archive_write_set_bytes_in_last_block(handle_.get(), 1);
  check(archive_write_open_fd(handle_.get(), file_.descriptor()) == ARCHIVE_OK);
}

void ZipWriter::begin(const std::string& name, int64_t size) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644U);
  archive_entry_set_size(entry.get(), size);
  check(archive_write_header(handle_.get(), entry.get()) == ARCHIVE_OK);
}

void ZipWriter::write(std::span<const std::byte> data) {
  check(archive_write_data(handle_.get(), data.data(), data.size()) == std::ssize(data));
}

void ZipWriter::finish() {
  check(archive_write_close(handle_.get()) == ARCHIVE_OK);
  file_.sync();
}

void ZipWriter::check(bool ok) const {
  if (!ok)
    throw std::system_error(archive_errno(handle_.get()), std::generic_category(),
                            "cannot write " + file_.path().string());
}

}  // namespace shardvox
