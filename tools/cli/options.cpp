#include "tools/cli/options.h"

#include "engine/base/error.h"
#include "engine/base/files/file.h"

namespace shardvox::cli {
namespace {

/// An audio file may have "=" in its name, so a file that exists is never a setting.
bool is_setting(const std::string& word) {
  const std::size_t equals = word.find('=');
  std::error_code error;
  return equals != std::string::npos && word.find('/') > equals && !fs::exists(word, error);
}

}  // namespace

void ConfigOperands::add_to(CLI::App& command) {
  command.add_option("CONFIG", file, "A TOML file")->required()->each(refuse_url);
  command.add_option("SETTINGS", overrides, "table.key=value; `shardvox config` lists the keys");
}

void FileOperands::add_to(CLI::App& command, const char* name, const std::string& meaning,
                          bool takes_urls) {
  command_ = command.get_name();
  name_ = name;
  const auto take = [this, takes_urls](const std::vector<std::string>& words) {
    for (const std::string& word : words) (is_setting(word) ? overrides : files).push_back(word);
    if (files.empty())
      throw InputError("{0} needs its {1}; see `shardvox {0} --help`", command_, name_);
    if (!takes_urls) std::ranges::for_each(files, refuse_url);
  };
  command
      .add_option_function<std::vector<std::string>>(name, take,
                                                     meaning + ", and any table.key=value")
      ->required();
}

const std::string& FileOperands::only_file() const {
  if (files.size() != 1)
    throw InputError("{0} takes one {1}, not {2}; see `shardvox {0} --help`", command_, name_,
                     files.size());
  return files.front();
}

void refuse_url(const std::string& path) {
  if (is_url(path)) throw InputError("{:.200} is a URL, and only a local path will do here", path);
}

void add_model(CLI::App& command, std::string& model) {
  command
      .add_option("MODEL", model,
                  "A run's final/, a checkpoint, an average, an export, or a pretrained model")
      ->required();
}

CLI::Option* add_json(CLI::App& command, bool& json) {
  return command.add_flag("--json", json, "Print the result as JSON");
}

void add_blend(CLI::App& command, std::optional<double>& share) {
  const auto is_share = [](const std::string& text) {
    double value = 0;
    const bool valid = CLI::detail::lexical_cast(text, value) && value >= 0 && value <= 1;
    return valid ? "" : "expected a share from 0 to 1";
  };
  command
      .add_option("--blend", share,
                  "Move this share of the way back to the base model, from 0 to 1")
      ->check(is_share);
}

void add_overwrite(CLI::App& command, bool& overwrite) {
  command.add_flag("--overwrite", overwrite,
                   "Also replace files that were edited, or that this command did not write");
}

CLI::Option* add_output(CLI::App& command, const char* option, std::string& path,
                        const char* meaning) {
  const auto require_local = [option](const std::string& text) {
    require_local_path(option, text);
  };
  return command.add_option(option, path, meaning)->type_name("OUTPUT")->each(require_local);
}

}  // namespace shardvox::cli
