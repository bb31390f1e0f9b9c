# What each command does.
shardvox_library(workflows
  SOURCES evaluate/audit.cpp evaluate/evaluate.cpp evaluate/scores.cpp
          export/average.cpp export/export_folder.cpp export/model_card.cpp
          plan/assumed_hardware.cpp plan/estimate.cpp plan/loading_peak.cpp plan/memory_plan.cpp
          plan/planner.cpp plan/step_samples.cpp
          recipes/config_builder.cpp recipes/first_config.cpp recipes/languages.cpp
          recipes/training.cpp
          recipes/import/command_line.cpp recipes/import/funasr.cpp recipes/import/funasr_model.cpp
          recipes/import/import.cpp recipes/import/optimizers.cpp recipes/import/recipe.cpp
          recipes/import/wenet.cpp
          setup/data_sets.cpp setup/deepspeed_config.cpp setup/doctor.cpp setup/hardware.cpp
          setup/key_hints.cpp setup/lineage.cpp setup/open_model.cpp setup/output_files.cpp
          setup/precision.cpp setup/preparation.cpp setup/run_config.cpp setup/run_data.cpp
          setup/saved_models.cpp setup/stored_run.cpp
          train/adapter_start.cpp train/diagnostics.cpp train/epochs.cpp train/example_maker.cpp
          train/invariants.cpp train/speech_task.cpp train/step_loader.cpp
          transcribe/decoding_peak.cpp transcribe/inputs.cpp transcribe/journal.cpp
          transcribe/rank_decoder.cpp transcribe/recogniser.cpp transcribe/transcript_writers.cpp
          transcribe/transcription.cpp
  PUBLIC shardvox::asr shardvox::engine)
shardvox_use_torch_header(shardvox_workflows)
