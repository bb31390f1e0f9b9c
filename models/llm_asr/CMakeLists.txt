# The networks.
shardvox_library(asr
  SOURCES features/fbank.cpp features/log_mel.cpp
          encoders/convolution.cpp encoders/layers.cpp encoders/qwen3_audio.cpp encoders/sanm.cpp
          encoders/sanm_layer.cpp encoders/waveform.cpp encoders/waveform_layers.cpp
          encoders/whisper.cpp
          projectors/mlp.cpp projectors/osum.cpp projectors/stack.cpp projectors/stacking.cpp
          projectors/transformer.cpp projectors/voxtral.cpp
          decoders/caches.cpp decoders/llama.cpp decoders/llama_config.cpp
          decoders/token_tables.cpp decoders/whisper_decoder.cpp
          families/composed.cpp families/family.cpp families/fun_asr_nano.cpp families/naming.cpp
          families/python_loader.cpp families/qwen2_audio.cpp families/qwen3_asr.cpp
          families/registry.cpp families/trainer_names.cpp families/voxtral.cpp families/whisper.cpp
          families/whisper_languages.cpp families/whisper_prompt.cpp families/whisper_tokens.cpp
          decoding/by_pauses.cpp decoding/by_timestamps.cpp decoding/candidates.cpp
          decoding/label_loss.cpp decoding/recording.cpp decoding/running_batch.cpp
          decoding/search.cpp
          export/export.cpp export/gguf_tokenizer.cpp export/llama_cpp.cpp export/voxtral.cpp
          export/whisper_cpp.cpp
          blend.cpp collate.cpp init_files.cpp saved_model.cpp speech_llm.cpp starting_point.cpp
          template_prompt.cpp
  PUBLIC shardvox::data shardvox::hub shardvox::lora)
shardvox_use_torch_header(shardvox_asr)

# The program carries the loader that it writes into a composed model's export.
shardvox_embed(shardvox_asr families/load.py load_py.inc)

# What joins a network, its data and the engine.
shardvox_library(asr_task
  SOURCES task/adapter_start.cpp task/audit.cpp task/data_sets.cpp task/deepspeed.cpp
          task/decoding_peak.cpp task/estimate.cpp task/evaluate.cpp task/example_maker.cpp
          task/fit.cpp task/hardware.cpp task/loading_peak.cpp task/survey.cpp
          task/first_config.cpp task/invariants.cpp task/joining.cpp task/journal.cpp
          task/model_card.cpp task/open_model.cpp
          task/planner.cpp task/precision.cpp task/rank_decoder.cpp
          task/recogniser.cpp task/review.cpp task/run_config.cpp task/scores.cpp
          task/speech_task.cpp task/step_loader.cpp task/transcription.cpp task/window_mix.cpp
          task/epochs.cpp task/lineage.cpp task/run_data.cpp task/stored_run.cpp
          task/draft.cpp task/import/command_line.cpp task/import/funasr.cpp
          task/import/funasr_model.cpp task/import/import.cpp task/import/optimizers.cpp
          task/import/recipe.cpp task/import/wenet.cpp
  PUBLIC shardvox::asr shardvox::engine)
shardvox_use_torch_header(shardvox_asr_task)
