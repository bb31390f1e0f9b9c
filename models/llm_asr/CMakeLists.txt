# The networks.
file(GLOB_RECURSE families CONFIGURE_DEPENDS families/*.cpp)
shardvox_library(asr
  SOURCES collate.cpp config.cpp example_builder.cpp family_options.cpp forced_ids.cpp speech_llm.cpp
          decoders/caches.cpp decoders/llama.cpp decoders/llama_config.cpp decoders/token_tables.cpp
          decoders/whisper_decoder.cpp
          decoding/by_pauses.cpp decoding/candidates.cpp decoding/label_loss.cpp
          decoding/long_form.cpp decoding/recording.cpp decoding/running_batch.cpp
          decoding/search.cpp
          encoders/convolution.cpp encoders/layers.cpp encoders/qwen3_audio.cpp encoders/sanm.cpp
          encoders/sanm_layer.cpp encoders/waveform.cpp encoders/waveform_layers.cpp
          encoders/whisper.cpp
          export/card_code.cpp export/export.cpp export/gguf_tokenizer.cpp export/llama_cpp.cpp
          export/side_files.cpp
          ${families}
          features/fbank.cpp features/log_mel.cpp
          projectors/mlp.cpp projectors/osum.cpp projectors/stack.cpp projectors/stacking.cpp
          projectors/transformer.cpp projectors/voxtral.cpp
          prompts/hotwords.cpp prompts/language_resolver.cpp prompts/template_prompt.cpp
          weights/blend.cpp weights/init_files.cpp weights/outside_adapters.cpp
          weights/saved_model.cpp weights/starting_point.cpp weights/trainer_names.cpp
  PUBLIC shardvox::data shardvox::hub shardvox::lora)
shardvox_use_torch_header(shardvox_asr)

# The program carries the loader that it writes into a composed model's export.
shardvox_embed(shardvox_asr families/composed/load.py load_py.inc)
