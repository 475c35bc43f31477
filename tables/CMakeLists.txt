hotrow_library(tables
  SOURCES calibration.cc float_scan.cc id_map.cc parallel_load.cc row_codec.cc stored_rows.cc
          table_source.cc accuracy/error_meter.cc accuracy/table_error.cc
          dense/external_data.cc dense/onnx.cc dense/tensor.cc
          formats/checkpoint.cc formats/delta.cc formats/delta_reader.cc formats/discovery.cc
          formats/json_object.cc formats/manifest.cc formats/npy.cc formats/other_formats.cc
          formats/packed.cc formats/safetensors.cc
          keys/folded_keys.cc keys/key_map.cc keys/slice_keys.cc
          updates/delta_log.cc updates/file_watch.cc updates/log_view.cc updates/snapshot.cc
          updates/source_files.cc updates/staged_folder.cc updates/version_folder.cc
  PUBLIC hotrow::base absl::flat_hash_map absl::inlined_vector
  PRIVATE absl::cleanup hwy::hwy nlohmann_json::nlohmann_json)
# Highway includes a source again for each instruction set.
set_source_files_properties(float_scan.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
