#include "models/llm_asr/families/composed/python_loader.h"

#include "engine/base/safetensors.h"
#include "models/llm_asr/projectors/osum.h"
#include "models/llm_asr/projectors/transformer.h"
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
  const int64_t usual_heads = architecture.projector == "osum" ? kOsumHeads : kDefaultAdaptorHeads;
  Json recipe = written.places;
  recipe.update(
      {{"encoder_prefix", llm.family().base_of("encoder")->layout.naming.stored_name("encoder.")},
       {"encoder_window", architecture.to_json().at("model.encoder_window")},
       {"projector", architecture.projector},
       {"heads", architecture.projector_heads.value_or(usual_heads)},
       {"stack", architecture.stack},
       {"partial", architecture.partial_stack.value_or("pad")},
       {"states", architecture.projected_states.value_or("audio")},
       {"prompt", architecture.prompt},
       {"ids_before_audio", turn.before},
       {"ids_after_audio", turn.after},
       {"stop_token", architecture.stop_token}});
  write_safetensors(written.folder / "projector.safetensors", written.unbased);
  write_atomically(written.folder / "speech_llm.json", dump_json(recipe, 2) + "\n");
  write_atomically(written.folder / "load.py", kLoader);
}

}  // namespace shardvox::asr
