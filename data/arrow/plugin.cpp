#include "data/arrow/plugin.h"

#include <arrow/api.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <sys/mman.h>

#include <algorithm>
#include <ranges>

namespace shardvox::data {
namespace {

using Json = nlohmann::json;
using std::int64_t;

void require_ok(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of(arrow::Result<T> result) {
  require_ok(result.status());
  return std::move(result).ValueUnsafe();
}

/// Maps each large buffer by itself. Arrow's own pool keeps what is freed, and so does malloc() in
/// each thread's heap, where dead row groups would add up.
class MappingPool final : public arrow::ProxyMemoryPool {
 public:
  MappingPool() : ProxyMemoryPool(arrow::system_memory_pool()) {}

  arrow::Status Allocate(int64_t bytes, int64_t alignment, std::uint8_t** out) override {
    if (bytes < kLeastMappedBytes) return ProxyMemoryPool::Allocate(bytes, alignment, out);
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return arrow::Status::OutOfMemory("cannot map ", bytes, " bytes");
    madvise(mapped, bytes, MADV_HUGEPAGE);  // or page faults would take longer than decoding
    *out = static_cast<std::uint8_t*>(mapped);
    return arrow::Status::OK();
  }

  arrow::Status Reallocate(int64_t old_bytes, int64_t bytes, int64_t alignment,
                           std::uint8_t** buffer) override {
    if (std::min(old_bytes, bytes) >= kLeastMappedBytes) {
      void* moved = mremap(*buffer, old_bytes, bytes, MREMAP_MAYMOVE);
      if (moved == MAP_FAILED) return arrow::Status::OutOfMemory("cannot map ", bytes, " bytes");
      *buffer = static_cast<std::uint8_t*>(moved);
      return arrow::Status::OK();
    }
    std::uint8_t* other = nullptr;
    ARROW_RETURN_NOT_OK(Allocate(bytes, alignment, &other));
    std::copy_n(*buffer, std::min(old_bytes, bytes), other);
    Free(*buffer, old_bytes, alignment);
    *buffer = other;
    return arrow::Status::OK();
  }

  void Free(std::uint8_t* buffer, int64_t bytes, int64_t alignment) override {
    if (bytes < kLeastMappedBytes) return ProxyMemoryPool::Free(buffer, bytes, alignment);
    munmap(buffer, bytes);
  }

 private:
  static constexpr int64_t kLeastMappedBytes = 1 << 20;
};

arrow::MemoryPool* memory() {
  static auto* pool = new MappingPool;  // never destroyed: a row group may be freed at the exit
  return pool;
}

/// For the types that hold text or bytes.
std::optional<std::string_view> view_of(const arrow::Array& array, int64_t index) {
  if (const auto* plain = dynamic_cast<const arrow::BinaryArray*>(&array))
    return plain->GetView(index);
  if (const auto* large = dynamic_cast<const arrow::LargeBinaryArray*>(&array))
    return large->GetView(index);
  if (const auto* views = dynamic_cast<const arrow::BinaryViewArray*>(&array))
    return views->GetView(index);
  return std::nullopt;
}

/// Null unless it is a list.
std::shared_ptr<arrow::Array> items_of(const arrow::Array& array, int64_t index) {
  if (!arrow::is_list_like(array.type_id())) return nullptr;
  return dynamic_cast<const arrow::BaseListScalar&>(*value_of(array.GetScalar(index))).value;
}

Json to_json(const arrow::Array& array, int64_t index) {
  const arrow::Type::type type = array.type_id();
  if (array.IsNull(index)) return nullptr;
  if (const auto view = view_of(array, index))
    return arrow::is_string(type) || type == arrow::Type::STRING_VIEW ? Json(*view)
                                                                      : Json::binary({});
  if (const auto* coded = dynamic_cast<const arrow::DictionaryArray*>(&array))
    return to_json(*coded->dictionary(), coded->GetValueIndex(index));
  if (const auto* fields = dynamic_cast<const arrow::StructArray*>(&array)) {
    Json object = Json::object();
    for (int i = 0; i < fields->num_fields(); ++i)
      object[array.type()->field(i)->name()] = to_json(*fields->field(i), index);
    return object;
  }
  if (const auto items = items_of(array, index)) {
    Json list = Json::array();
    if (arrow::is_numeric(items->type_id()) || arrow::is_list_like(items->type_id())) return list;
    for (int64_t i = 0; i < items->length(); ++i) list.push_back(to_json(*items, i));
    return list;
  }
  std::string text = value_of(array.GetScalar(index))->ToString();
  if (!arrow::is_numeric(type) && type != arrow::Type::BOOL) return text;
  return Json::accept(text) ? Json::parse(text) : Json();  // NaN stands for a missing number
}

/// The names of each column's classes. The `datasets` library stores a ClassLabel as its number.
std::map<std::string, Json> class_names_in(const arrow::Schema& schema) {
  if (!schema.metadata()) return {};
  const std::string text = schema.metadata()->Get("huggingface").ValueOr("");
  const Json metadata = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto features = "/info/features"_json_pointer;
  if (!metadata.contains(features)) return {};
  std::map<std::string, Json> names;
  for (const auto& column : metadata.at(features).items()) {
    const Json& feature = column.value();
    if (feature.contains("names") && feature.at("names").is_array())
      names[column.key()] = feature.at("names");
  }
  return names;
}

class Batch final : public RowGroup {
 public:
  explicit Batch(const std::shared_ptr<arrow::RecordBatch>& batch)
      : columns_(value_of(batch->ToStructArray())), class_names_(class_names_in(*batch->schema())) {
    require_ok(batch->ValidateFull());
  }

  int64_t rows() const override { return columns_->length(); }
  int64_t bytes() const override { return arrow::util::TotalBufferSize(*columns_); }

  Json row(int64_t index) const override {
    Json values = to_json(*columns_, index);
    for (const auto& [column, names] : class_names_) {
      const auto value = values.find(column);
      if (value == values.end() || !value->is_number_integer()) continue;
      const bool has_class = value->is_number_unsigned() && *value < names.size();  // -1 is none
      *value = has_class ? names.at(value->get<std::size_t>()) : Json();
    }
    return values;
  }

  std::string_view cell(int64_t index, const std::string& column) const override {
    std::shared_ptr<arrow::Array> array = columns_;
    for (const auto step : std::views::split(column, '.')) {
      if (index >= array->length()) return {};
      if (const auto* fields = dynamic_cast<const arrow::StructArray*>(array.get())) {
        array = fields->GetFieldByName(std::string(step.begin(), step.end()));
      } else {
        array = items_of(*array, index);
        index = std::strtoll(std::string(step.begin(), step.end()).c_str(), nullptr, 10);
      }
      if (!array) return {};
    }
    if (index < 0 || index >= array->length() || array->IsNull(index)) return {};
    return view_of(*array, index).value_or("");
  }

 private:
  std::shared_ptr<arrow::StructArray> columns_;
  std::map<std::string, Json> class_names_;
};

std::unique_ptr<parquet::arrow::FileReader> open_parquet(const std::string& path) {
  constexpr std::size_t kFooterGuessBytes = 4096;
  parquet::ReaderProperties file(memory());
  file.set_page_checksum_verification(true);
  file.set_footer_read_size(kFooterGuessBytes);
  parquet::ArrowReaderProperties columns(/*use_threads=*/false);
  columns.set_pre_buffer(false);
  columns.set_binary_type(arrow::Type::LARGE_BINARY);  // a row group may be above 2 GiB
  parquet::arrow::FileReaderBuilder builder;
  require_ok(builder.OpenFile(path, /*memory_map=*/false, file));
  return value_of(builder.memory_pool(memory())->properties(columns)->Build());
}

std::shared_ptr<arrow::RecordBatch> read_parquet(const std::string& path, int64_t group,
                                                 const std::string& column) {
  const std::unique_ptr<parquet::arrow::FileReader> reader = open_parquet(path);
  const std::shared_ptr<parquet::FileMetaData> metadata = reader->parquet_reader()->metadata();
  if (group >= metadata->num_row_groups()) throw std::runtime_error("it has no such row group");
  const std::string outermost = column.substr(0, column.find('.'));
  std::vector<int> leaves;
  for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
    if (column.empty() || metadata->schema()->GetColumnRoot(leaf)->name() == outermost)
      leaves.push_back(leaf);
  }
  const auto table = value_of(reader->ReadRowGroup(static_cast<int>(group), leaves));
  return value_of(table->CombineChunksToBatch(memory()));
}

/// The batches of an Arrow file. That is mapped, so only the rows that are used are read.
class MappedBatches {
 public:
  MappedBatches(const std::string& path, ArrowPlugin::Format format) {
    const auto file = value_of(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = memory();
    options.use_threads = false;
    if (format == ArrowPlugin::Format::arrow_file) {
      indexed_ = value_of(arrow::ipc::RecordBatchFileReader::Open(file, options));
    } else {
      stream_ = value_of(arrow::ipc::RecordBatchStreamReader::Open(file, options));
    }
  }

  /// Each call's `index` is above the last one's. Null past the end.
  std::shared_ptr<arrow::RecordBatch> at(int64_t index) {
    if (indexed_) {
      if (index >= indexed_->num_record_batches()) return nullptr;
      return value_of(indexed_->ReadRecordBatch(static_cast<int>(index)));
    }
    std::shared_ptr<arrow::RecordBatch> batch;
    for (; next_ <= index; ++next_) {
      batch = value_of(stream_->Next());
      if (!batch) break;
    }
    return batch;
  }

 private:
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  int64_t next_ = 0;  ///< in the stream
};

class Plugin final : public ArrowPlugin {
 public:
  std::vector<int64_t> sizes(const std::string& path, Format format) const override {
    std::vector<int64_t> rows;
    if (format == Format::parquet) {
      const auto metadata = open_parquet(path)->parquet_reader()->metadata();
      rows.resize(metadata->num_row_groups());
      for (int group = 0; group < std::ssize(rows); ++group)
        rows[group] = metadata->RowGroup(group)->num_rows();
      return rows;
    }
    MappedBatches batches(path, format);
    while (const auto batch = batches.at(std::ssize(rows))) rows.push_back(batch->num_rows());
    return rows;
  }

  std::unique_ptr<const RowGroup> read(const std::string& path, Format format, int64_t group,
                                       const std::string& column) const override {
    const auto batch = format == Format::parquet ? read_parquet(path, group, column)
                                                 : MappedBatches(path, format).at(group);
    if (!batch) throw std::runtime_error("it has no such record batch");
    return std::make_unique<Batch>(batch);
  }
};

}  // namespace
}  // namespace shardvox::data

const shardvox::data::ArrowPlugin* shardvox_arrow_plugin() {
  static const shardvox::data::Plugin plugin;
  return &plugin;
}
