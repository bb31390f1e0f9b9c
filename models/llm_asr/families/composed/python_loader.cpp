#include "models/llm_asr/families/composed/python_loader.h"

#include "engine/base/safetensors.h"
#include "models/llm_asr/decoding/search.h"
#include "models/llm_asr/families/composed/options.h"
#include "models/llm_asr/speech_llm.h"

namespace shardvox::asr {
namespace {

constexpr std::string_view kLoader =
#include <load_py.inc>
    ;

}  // namespace

void write_python_loader(const SpeechLlm& llm, const WrittenBases& written) {
  const Architecture& architecture = llm.architecture();
  const Turn turn = llm.prompt().for_decoding({});
  const auto& options = architecture.family_options.get<ComposedOptions>();
  const Json settings = architecture.to_json();
  Json recipe = written.locations;
  recipe.update(
      {{"encoder_prefix", llm.family().base_of("encoder")->layout.naming.stored_name("encoder.")},
       {"encoder_window", settings.at("model.encoder_window")},
       {"projector", settings.at("model.projector.kind")},
       {"heads", options.block_heads()},
       {"stack", options.stack},
       {"partial", settings.value("model.projector.partial", "pad")},
       {"states", settings.value("model.projector.states", "audio")},
       {"prompt", architecture.prompt},
       {"ids_before_audio", turn.before},
       {"ids_after_audio", turn.after},
       {"stop_token", architecture.stop_token},
       {"tokens_per_second", written.decode.max_tokens_per_second},
       {"spare_tokens", kSpareTokens},
       {"beams", written.decode.beams},
       {"length_penalty", written.decode.length_penalty}});
  write_safetensors(written.folder / "projector.safetensors", written.unbased);
  write_atomically(written.folder / "speech_llm.json", dump_json(recipe, 2) + "\n");
  write_atomically(written.folder / "load.py", kLoader);
}

}  // namespace shardvox::asr
