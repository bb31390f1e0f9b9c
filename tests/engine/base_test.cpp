#include "engine/base/files/file_lock.h"
#include "engine/base/safetensors.h"
#include "engine/base/settings.h"
#include "engine/optim/config.h"
#include "tests/support/files.h"

namespace shardvox::tests {
namespace {

class Config : public InAFolder {
 protected:
  Config() {
    optimizer.describe(settings);
    settings.add("data.path", path, "");
    settings.add("model.prompt", prompt, "");
    settings.add("model.base", base, "");
    settings.add("model.freeze", freeze, "");
    settings.add("steps", steps, "").at_least(1);
  }

  Settings settings;
  optim::Config optimizer;
  fs::path path;
  std::string prompt;
  Location base;
  std::vector<std::string> freeze;
  int64_t steps = 1;
};

TEST_F(Config, AnUnknownKeyGetsItsLineAndTheNearestOne) {
  EXPECT_THAT(
      [&] { settings.read_file(write("a.toml", "[optim]\n\nweight_decai = 1\n")); },
      refuses("a.toml:3: unknown key optim.weight_decai; did you mean optim.weight_decay?"));
  EXPECT_THAT([&] { settings.read_override("train.lr=1"); }, refuses("did you mean optim.lr?"));
  EXPECT_THAT([&] { settings.read_override("optim.groups=[{match='a', rl=1}]"); },
              refuses("unknown key rl"));
}

TEST_F(Config, AnUnknownKeyGetsTheProgramsHints) {
  EXPECT_THAT([&] { settings.read_override("verbosity=1"); }, refuses("the keys here are optim."));
  settings.set_hints({{{"step_size", "optim.lr"}}, "the manual lists the keys"});
  EXPECT_THAT([&] { settings.read_override("train.step_size=1"); },
              refuses("here that is optim.lr"));
  EXPECT_THAT([&] { settings.read_override("verbosity=1"); }, refuses("the manual lists the keys"));
}

TEST_F(Config, WrongTypesAndRangesAreRefused) {
  for (const char* assignment :
       {"steps=0", "steps=1.5", "steps=many", "optim.lr=nan", "optim.kind=sgd", "optim.betas=[0.9]",
        "optim.betas=[0.9, 1]", "optim=3"}) {
    EXPECT_THAT([&] { settings.read_override(assignment); }, refuses("command line: "))
        << assignment;
  }
}

TEST_F(Config, PathsStartAtTheFileOrTheWorkingFolder) {
  settings.read_file(write("a.toml", "data.path = 'x/y.jsonl'\nmodel.base = 'owner/name'"));
  EXPECT_EQ(path, folder() / "x/y.jsonl");
  EXPECT_EQ(base.text, "owner/name");
  fs::create_directories(folder() / "owner/name");
  settings.read_file(folder() / "a.toml");
  EXPECT_EQ(base.text, folder() / "owner/name");
  settings.read_override("data.path=2024");
  EXPECT_EQ(path, fs::current_path() / "2024");
}

TEST_F(Config, TheCommandLineNeedsNoQuotes) {
  settings.read_override("model.prompt=[true] {audio} a=b # \"c\"");
  EXPECT_EQ(prompt, "[true] {audio} a=b # \"c\"");
  for (const char* list : {"a,b.c", "[a, b.c]", R"(["a", "b.c"])"}) {
    settings.read_override(std::string("model.freeze=") + list);
    EXPECT_THAT(freeze, testing::ElementsAre("a", "b.c"));
  }
}

TEST_F(Config, TheResolvedConfigReadsBackTheSame) {
  settings.read_override("model.prompt=line\none\t\"'\\ 语音 \x7F\x01");
  settings.read_override("optim.groups=[{match='a.*', lr=1e-7}]");
  const Json before = settings.to_json();
  const std::string text = settings.to_toml();
  prompt.clear();
  optimizer.groups.clear();
  settings.read_file(write("resolved.toml", text));
  EXPECT_EQ(settings.to_json(), before);
}

TEST_F(Config, ByteOrderMarksAreReadAndOtherEncodingsNamed) {
  settings.read_file(write("bom.toml", "\xEF\xBB\xBFsteps = 7\r\n"));
  EXPECT_EQ(steps, 7);
  settings.read_file(write("wide.toml", std::string("\xFF\xFEs\0t\0e\0p\0s\0=\09\0", 16)));
  EXPECT_EQ(steps, 9);
  EXPECT_THAT([&] { settings.read_file(write("gbk.toml", "\n# \xD3\xEF\xD2\xF4")); },
              refuses("gbk.toml:2: this is not UTF-8"));
}

using Safetensors = InAFolder;

TEST_F(Safetensors, AnyRangeReadsBackAndAnyCutIsRefused) {
  const Weight weight = random_weight({3, 7}, 1, 5, "w");
  write_safetensors(folder() / "a", {{"w", weight}});
  std::vector<float> expected(9);
  std::vector<float> actual(9);
  weight.read(5, expected);
  read_safetensors(folder() / "a").at("w").read(5, actual);
  EXPECT_EQ(actual, expected);
  const std::string whole = read_file(folder() / "a");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { read_safetensors(write("cut", whole.substr(0, size))); },
                refuses("truncated"))
        << size;
  }
}

TEST_F(Safetensors, AHeaderThatLiesIsRefused) {
  for (const std::string entry :
       {R"("shape":[3],"data_offsets":[0,8])", R"("shape":[-1,-2],"data_offsets":[0,8])",
        R"("shape":[2],"data_offsets":[-8,0])",
        R"("shape":[4611686018427387906],"data_offsets":[0,8])",
        R"("shape":"2","data_offsets":[0,8])"}) {
    const std::string header = R"({"w":{"dtype":"F32",)" + entry + "}}";
    std::string bytes(8, '\0');
    bytes[0] = static_cast<char>(header.size());
    bytes += header;
    bytes += "12345678";
    EXPECT_THAT([&] { read_safetensors(write("a", bytes)); }, refuses("a, w: ")) << entry;
  }
}

using Locks = InAFolder;

TEST_F(Locks, KeepOthersOutUntilTheyAreDestroyed) {
  const auto try_once = [&] {
    return FileLock(folder() / "lock", std::chrono::seconds(0)).state();
  };
  {
    const FileLock lock(folder() / "lock");
    EXPECT_EQ(try_once(), FileLock::State::busy);
  }
  EXPECT_EQ(try_once(), FileLock::State::held);
}

TEST(Json, DeepNestingIsRefusedButBracketsInTextAreNot) {
  EXPECT_THAT([] { parse_json(std::string(100'000, '['), "here"); }, refuses("nested"));
  EXPECT_EQ(parse_json(R"("\")" + std::string(99, '[') + "\"", "here").get<std::string>().size(),
            100);
}

TEST(Json, ANumberThatAnIntegerCannotHoldIsRefusedByItsKey) {
  const auto with = [](std::string_view number) {
    const auto text = fmt::format(R"({{"id":{0},"vocab":{{"a":{0}}},"span":[0,{0}]}})", number);
    return JsonObject(parse_json(text, "here"), "here");
  };
  using Vocabulary = std::map<std::string, int>;
  using Span = std::pair<int64_t, int>;
  for (const char* number : {"2333333333333333333333333", "18446744073709551615", "4294967298",
                             "-2147483649", "1.5", "true"}) {
    const JsonObject object = with(number);
    EXPECT_THAT([&] { object.get<int>("id"); }, refuses("here: id = ")) << number;
    EXPECT_THAT([&] { object.get<Vocabulary>("vocab"); }, refuses("here: vocab = ")) << number;
    EXPECT_THAT([&] { object.get<Span>("span"); }, refuses("here: span = ")) << number;
    EXPECT_THAT([&] { object.get<std::vector<int>>("span"); }, refuses("here: span = ")) << number;
  }
  EXPECT_EQ(with("1.6e4").get<int>("id"), 16000);
  EXPECT_EQ(with("-2147483648").get<Span>("span").second, INT32_MIN);
  EXPECT_EQ(with("9223372036854775807").get<int64_t>("id"), INT64_MAX);
}

}  // namespace
}  // namespace shardvox::tests
