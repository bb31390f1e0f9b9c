// The subcommands. Each returns the exit status, and every rank runs it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/comm/job.h"

namespace shardvox::cli {

struct Arguments {
  std::string subject;                 ///< the CONFIG, MODEL or RUN
  std::vector<std::string> files;      ///< a manifest, or audio files
  std::vector<std::string> overrides;  ///< table.key=value
  std::vector<std::string> recipe_words;
  bool json = false;
  std::string hypotheses;
  std::string prompt;
  std::string hotwords;
  std::string hotwords_file;
  bool withhold_hotwords = false;
  std::vector<std::string> columns;
  std::string against;
  std::string report;
  std::string output;
  std::string format;
  std::int64_t drop = 0;
  std::optional<double> blend;
  int best = 0;
  int last = 0;
  std::string by;
  int ranks = 1;
  int hosts = 0;
  std::int64_t memory = 0;
  bool overwrite = false;
  bool rebuild = false;
  bool merge = false;
  bool round = false;
  bool funasr = false;
};

int init(const Arguments& arguments, comm::Job& job);
int import_recipe(const Arguments& arguments, comm::Job& job);
int train(const Arguments& arguments, comm::Job& job);
int plan(const Arguments& arguments, comm::Job& job);
int eval(const Arguments& arguments, comm::Job& job);
int audit(const Arguments& arguments, comm::Job& job);
int transcribe(const Arguments& arguments, comm::Job& job);
int average(const Arguments& arguments, comm::Job& job);
int check_data(const Arguments& arguments, comm::Job& job);
int prepare(const Arguments& arguments, comm::Job& job);
int export_model(const Arguments& arguments, comm::Job& job);
int doctor(const Arguments& arguments, comm::Job& job);
int config(const Arguments& arguments, comm::Job& job);

}  // namespace shardvox::cli
