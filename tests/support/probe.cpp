// Shows intermediate results, for the tests that compare them with other libraries'.
//
//   shardvox-probe tokens TOKENIZER_JSON TEXTS_JSON           prints ids and decoded texts
//   shardvox-probe nf4 SAFETENSORS                            prints the codes of "weight"
//   shardvox-probe load MANIFEST                              times reading and log-mel
//   shardvox-probe forward MODEL MANIFEST OUT [SETTINGS...]   writes one batch's tensors
//   shardvox-probe join MODEL MANIFEST SHARE [SETTINGS...]    prints its windows; SHARE of them
//                                                             get earlier text
//   shardvox-probe normalise STEP SPELLINGS_JSON TEXTS_JSON   prints the normalised texts
//   shardvox-probe augment AUDIO COUNT OUT [SETTINGS...]      writes it augmented under each key
//   shardvox-probe examples CONFIG [SETTINGS...]              prints an epoch's examples
//   shardvox-probe report MANIFEST OUT                        with the columns own and other as
//                                                             two models' transcripts

#include "data/scoring/report.h"
#include "engine/base/safetensors.h"
#include "engine/zero/inference.h"
#include "formats/tokenizer/tekken.h"
#include "models/llm_asr/families/whisper/joining.h"
#include "models/llm_asr/features/log_mel.h"
#include "workflows/setup/run_data.h"
#include "workflows/train/open_run.h"
#include "workflows/transcribe/recogniser.h"

namespace shardvox {
namespace {

int tokens(const fs::path& tokenizer_file, const fs::path& texts) {
  using Specials = formats::Tokenizer::Specials;
  const JsonObject file = JsonObject::read(tokenizer_file);
  const formats::Tokenizer tokenizer(tokenizer_file.stem() == "tekken" ? formats::from_tekken(file)
                                                                       : file);
  Json results = Json::array();
  for (const std::string& text : Json::parse(read_file(texts)).get<std::vector<std::string>>()) {
    const formats::TokenIds plain = tokenizer.encode(text, Specials::plain_text);
    results.push_back({{"special", tokenizer.encode(text, Specials::recognised)},
                       {"plain", plain},
                       {"decoded", tokenizer.decode(plain)}});
  }
  fmt::print("{}\n", dump_json(results));
  return 0;
}

int nf4(const fs::path& file) {
  const Weight weight = read_safetensors(file).at("weight");
  std::vector<float> values(element_count(weight.shape));
  weight.read(0, values);
  const int64_t groups = std::ssize(values) / kernels::kGroup;
  std::vector<std::uint8_t> codes(groups * group_bytes(kernels::Quantisation::nf4));
  kernels::run(kernels::Quantise{values.data(), codes.data(), groups, kernels::Quantisation::nf4});
  return std::fwrite(codes.data(), 1, codes.size(), stdout) == codes.size() ? 0 : 1;
}

int load(const fs::path& manifest, comm::Job& job) {
  const comm::Runtime runtime(job, {.device = device::Kind::cpu, .threads = 1});
  const data::IndexConfig config;
  const data::Corpus corpus({{manifest}}, config, {});
  const asr::LogMel log_mel(80, {Json::object(), ""});
  const auto start = std::chrono::steady_clock::now();
  for (const data::Item item : corpus.pool().items)
    log_mel(config.audio_reader().read(corpus.at(item).audio), 0, at::kCPU);
  fmt::print("Loading and log-mel run at {:.0f} times real time on one core.\n",
             corpus.seconds() / seconds_since(start));
  return 0;
}

Weight to_weight(const at::Tensor& tensor) {
  const at::Tensor values = tensor.to(at::kCPU, at::kFloat).contiguous().clone();
  return {values.sizes().vec(), "memory", [values](int64_t first, std::span<float> to) {
            std::copy_n(values.const_data_ptr<float>() + first, to.size(), to.data());
          }};
}

int forward(const std::vector<std::string>& words, comm::Job& job) {
  asr::Recogniser recogniser(words[0], {words.begin() + 3, words.end()}, job);
  const asr::SpeechLlm& llm = recogniser.llm();
  const data::IndexConfig& index = recogniser.data().index;
  std::vector<asr::Example> examples;
  std::vector<int64_t> ids;  // with -1 for audio
  for (const data::Utterance& utterance : data::Corpus({{words[1]}}, index, llm.limits()).all()) {
    examples.push_back({utterance, llm.prompt().for_training(utterance),
                        index.audio_reader().read(utterance.audio)});
    examples.back().utterance.samples = std::ssize(examples.back().samples);
    const asr::Turn& turn = examples.back().turn;
    for (const formats::TokenIds& part :
         {turn.before, formats::TokenIds(llm.audio_rows(utterance.samples), -1), turn.after,
          turn.answer})
      ids.insert(ids.end(), part.begin(), part.end());
  }
  const auto batch = llm.collate(examples, recogniser.runtime().device->torch());

  int64_t frames = 0;
  for (const int64_t samples : batch->audio.samples)
    frames += llm.encoder().feature_shape(samples)[0];
  TORCH_CHECK(batch->audio.features.size(0) == frames, "the planner expects other features");

  Weights found{{"features", to_weight(batch->audio.features)},
                {"ids", to_weight(at::tensor(ids))}};
  batch->text.targets.reset();  // for logits in place of a loss
  zero::Inference inference(recogniser.engine(), /*gather_once=*/true);
  nn::Activations x;
  for (std::size_t unit = 0; unit < llm.text_units().end; ++unit) {
    x = inference.forward({unit, unit + 1}, *batch, x);
    if (llm.model().units()[unit].name.starts_with("encoder"))
      found["encoded"] = to_weight(x.chain[0]);
  }
  found["logits"] = to_weight(x.chain.back());
  inference.finish();
  write_safetensors(words[2], found);
  return 0;
}

int join(const std::vector<std::string>& words, comm::Job& job) {
  const asr::Recogniser recogniser(words[0], {words.begin() + 3, words.end()}, job);
  const data::Corpus corpus({{words[1]}}, recogniser.data().index, {});
  const double earlier_share = std::stod(words[2]);
  Json windows;
  for (const asr::Example& example : asr::join_into_windows(
           recogniser.llm(), corpus, corpus.pool().items, earlier_share, /*key=*/0)) {
    Json window{{"before", example.turn.before}, {"answer", example.turn.answer}};
    for (const asr::Clip& clip : example.clips)
      window["offsets"].push_back(static_cast<double>(clip.offset) / data::kSampleRate);
    windows.push_back(window);
  }
  fmt::print("{}\n", dump_json(windows));
  return 0;
}

int normalise(const std::string& step, const fs::path& spellings, const fs::path& texts) {
  const data::Cleanup cleanup{.steps = {step},
                              .spellings = std::make_shared<data::Spellings>(
                                  Json::parse(read_file(spellings)).get<data::Spellings>())};
  Json results;
  for (const Json& text : Json::parse(read_file(texts)))
    results.push_back(cleanup(text.get<std::string>()));
  fmt::print("{}\n", dump_json(results));
  return 0;
}

int augment(const std::vector<std::string>& words, comm::Job& job) {
  data::Augmentation config;
  Settings settings;
  config.describe(settings);
  for (const std::string& assignment : std::span(words).subspan(3))
    settings.read_override(assignment);
  const data::Acoustics acoustics = asr::open_acoustics(config, {}, job);
  nn::Tensors changed;
  nn::Tensors without_speech;
  for (int key = 0; key < std::stoi(words[1]); ++key) {
    std::vector<float> samples = data::AudioReader().read({words[0]});
    acoustics.apply(samples, key);
    changed.push_back(at::tensor(samples));
    without_speech.push_back(at::tensor(acoustics.without_speech(std::ssize(samples), key)));
  }
  write_safetensors(words[2], {{"changed", to_weight(at::stack(changed))},
                               {"without_speech", to_weight(at::stack(without_speech))}});
  return 0;
}

int examples(const std::vector<std::string>& words, comm::Job& job) {
  const asr::OpenRun run(
      asr::read_run_config(words[0], {words.begin() + 1, words.end()}, /*ranks=*/1),
      asr::Hardware(), job);
  const asr::RunConfig& config = run.bound.config;
  const auto& llm = run.llm;
  const data::Corpus& corpus = run.data.train.corpus;
  const asr::ExampleMaker& maker = run.examples;
  const data::Epoch epoch(corpus.pool(), config.data, config.seed, /*number=*/0);
  for (int64_t step = 0; step < epoch.size(); ++step) {
    for (asr::Example& example : maker.for_step(epoch[step], /*key=*/step, epoch.size() - step,
                                                data::Team(/*rank=*/0, /*ranks=*/1))) {
      const Json line{{"text", example.utterance.text},
                      {"hotwords", example.utterance.hotwords},
                      {"before", example.turn.before},
                      {"answer", example.turn.answer},
                      {"labels", to_weight(llm->pack_text({example}, at::kCPU).targets).load()}};
      fmt::print("{}\n", dump_json(line));
    }
  }
  return 0;
}

int report(const fs::path& manifest, const fs::path& out) {
  const data::IndexConfig config{.manifest = {.columns = {"own", "other", "group"}},
                                 .trust_durations = true};
  data::Evaluation evaluation{.manifest = manifest};
  for (const data::Utterance& utterance : data::Corpus({{manifest}}, config, {}).all()) {
    evaluation.rows.emplace_back(utterance, utterance.columns.at("own"), 1, data::Cleanup());
    evaluation.other_rows.emplace_back(utterance, utterance.columns.at("other"), 1,
                                       data::Cleanup());
  }
  data::Report page("own", "other", config.audio_reader());
  page.add(evaluation, {"group"}, /*skipped=*/0);
  write_atomically(out, page.html());
  fmt::print("{}\n", dump_json(evaluation.summary({"group"})));
  return 0;
}

int run_job(int argc, char** argv) {
  comm::Job job;
  return job.run([&] {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 3 && words[0] == "tokens") return tokens(words[1], words[2]);
    if (words.size() == 2 && words[0] == "nf4") return nf4(words[1]);
    if (words.size() == 2 && words[0] == "load") return load(words[1], job);
    if (words.size() >= 4 && words[0] == "forward")
      return forward({words.begin() + 1, words.end()}, job);
    if (words.size() >= 4 && words[0] == "join") return join({words.begin() + 1, words.end()}, job);
    if (words.size() == 4 && words[0] == "normalise")
      return normalise(words[1], words[2], words[3]);
    if (words.size() >= 4 && words[0] == "augment")
      return augment({words.begin() + 1, words.end()}, job);
    if (words.size() >= 2 && words[0] == "examples")
      return examples({words.begin() + 1, words.end()}, job);
    if (words.size() == 3 && words[0] == "report") return report(words[1], words[2]);
    throw InputError("the first lines of probe.cpp list the commands");
  });
}

}  // namespace
}  // namespace shardvox

int main(int argc, char** argv) {
  const int status = shardvox::run_job(argc, argv);
  // LibTorch's static destructors would take longer than most commands do.
  std::fflush(nullptr);
  std::quick_exit(status);
}
