#pragma once

#include "workflows/transcribe/recogniser.h"

namespace shardvox::asr {

/// The utterances to transcribe. A bad one is reported at once, and the others go on. All ranks
/// must make the same calls, but for report().
class TranscriptionInputs {
 public:
  /// `prompt` is for the utterances that have none of their own.
  TranscriptionInputs(const std::vector<std::string>& names, const std::string& prompt,
                      Recogniser& recogniser);

  const std::vector<data::Utterance>& utterances() const { return utterances_; }
  /// Every file that is read.
  const std::vector<fs::path>& files() const { return files_; }
  std::size_t failures() const { return failures_; }
  bool all_failed() const;
  void report(const data::Problem& problem);
  /// The leader's `find` says which utterances fail, by their indices, and why.
  void fail_some(const std::function<std::map<std::size_t, std::string>()>& find);

 private:
  void add_file(const std::string& file);
  void add_listed(const std::string& given);
  /// Two manifests may share a key, and two Parquet files a name.
  void make_keys_unique();

  data::IndexConfig config_;
  comm::Job& job_;
  std::vector<data::Utterance> utterances_;
  std::vector<fs::path> files_;
  std::size_t failures_ = 0;
};

}  // namespace shardvox::asr
