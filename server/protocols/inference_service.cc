#include "server/protocols/inference_service.h"

#include <functional>
#include <string>
#include <vector>

#include "base/status.h"
#include "inference/open_inference.grpc.pb.h"
#include "server/protocols/inference_inputs.h"
#include "server/protocols/inference_protocol.h"

namespace hotrow {
namespace {

using Inference = inference::GRPCInferenceService;
using RawInference = Inference::WithRawMethod_ModelInfer<Inference::WithAsyncMethod_ServerLive<
    Inference::WithAsyncMethod_ServerReady<Inference::WithAsyncMethod_ServerMetadata<
        Inference::WithAsyncMethod_ModelReady<Inference::WithAsyncMethod_ModelMetadata<
            Inference::WithAsyncMethod_ModelConfig<Inference::Service>>>>>>>;

constexpr const char* kPlatform = "hotrow";

struct Signature {
  struct Tensor {
    std::string name;
    std::string datatype = "FP32";
    inference::DataType config_type = inference::TYPE_FP32;
    std::vector<int64_t> shape = {-1};
    bool optional = false;
  };

  static Tensor Of(const TensorType& tensor, std::string name) {
    constexpr std::array kConfigTypes = {inference::TYPE_FP32,  inference::TYPE_FP16,
                                         inference::TYPE_BF16,  inference::TYPE_INT64,
                                         inference::TYPE_INT32, inference::TYPE_BOOL};
    const auto type = static_cast<size_t>(tensor.type);
    return {std::move(name),
            std::string(kDatatypes[type]),
            kConfigTypes[type],
            {tensor.shape.begin(), tensor.shape.end()}};
  }

  // It describes scores if the version gives them, and otherwise a lookup that names no outputs.
  explicit Signature(const ModelVersion& version) {
    if (version.dense && version.dense->scorer.ok()) {
      AddScores(version.dense->signature);
    } else {
      AddRows(version.schema);
    }
  }

  void AddScores(const DenseSignature& dense) {
    for (const GraphInput& input : dense.inputs) {
      if (input.source == GraphInput::Source::kRequest)
        inputs.push_back(Of(input, InferenceNameOf(input.name)));
    }
    for (const TensorType& output : dense.outputs) outputs.push_back(Of(output, output.name));
  }

  void AddRows(const Schema& schema) {
    int64_t pooled_columns = 0;
    for (const Feature& feature : schema.features()) {
      const TableSpec& table = schema.TableOf(feature);
      if (table.settings.pooling == Pooling::kNone) {
        outputs.push_back({.name = feature.name, .shape = {-1, table.dim}});
      } else {
        pooled_columns += table.dim;
      }
    }
    if (pooled_columns > 0)
      outputs.insert(outputs.begin(), {.name = kPooledOutput, .shape = {-1, pooled_columns}});
  }

  std::vector<Tensor> inputs = {{"ids", "INT64", inference::TYPE_INT64},
                                {"lengths", "INT32", inference::TYPE_INT32},
                                {.name = "weights", .optional = true},
                                {"features", "BYTES", inference::TYPE_STRING, {-1}, true},
                                {"batch_sizes", "INT32", inference::TYPE_INT32, {-1}, true}};
  std::vector<Tensor> outputs;
};

absl::StatusOr<std::shared_ptr<const ModelVersion>> VersionFor(const Engine& engine,
                                                               const auto& request) {
  HOTROW_ASSIGN_OR_RETURN(const uint64_t number, ParseInferenceVersion(request.version()));
  HOTROW_ASSIGN_OR_RETURN(const auto model, engine.registry().Find(request.name()));
  HOTROW_ASSIGN_OR_RETURN(const auto served, model->Choose(number));
  return served->version;
}

absl::StatusOr<inference::ModelMetadataResponse> MetadataOf(
    const Engine& engine, const inference::ModelMetadataRequest& request) {
  HOTROW_ASSIGN_OR_RETURN(const auto version, VersionFor(engine, request));
  inference::ModelMetadataResponse response;
  response.set_name(version->name);
  response.set_platform(kPlatform);
  HOTROW_ASSIGN_OR_RETURN(const auto model, engine.registry().Find(version->name));
  for (const auto& each : model->version_set().versions) {
    response.add_versions(std::to_string(each->number));
  }
  const auto describe = [](const Signature::Tensor& tensor, auto* out) {
    out->set_name(tensor.name);
    out->set_datatype(tensor.datatype);
    out->mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  };
  const Signature signature(*version);
  for (const auto& tensor : signature.inputs) describe(tensor, response.add_inputs());
  for (const auto& tensor : signature.outputs) describe(tensor, response.add_outputs());
  return response;
}

absl::StatusOr<inference::ModelConfigResponse> ConfigOf(
    const Engine& engine, const inference::ModelConfigRequest& request) {
  HOTROW_ASSIGN_OR_RETURN(const auto version, VersionFor(engine, request));
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(version->name);
  config.set_platform(kPlatform);
  const auto describe = [](const Signature::Tensor& tensor, auto* out) {
    out->set_name(tensor.name);
    out->set_data_type(tensor.config_type);
    out->mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
    return out;
  };
  const Signature signature(*version);
  for (const auto& tensor : signature.inputs)
    describe(tensor, config.add_input())->set_optional(tensor.optional);
  for (const auto& tensor : signature.outputs) describe(tensor, config.add_output());
  return response;
}

inference::ServerMetadataResponse ServerMetadata(
    const inference::ServerMetadataRequest& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name(kPlatform);
  response.set_version(HOTROW_VERSION);
  response.add_extensions("model_configuration");
  return response;
}

template <typename Response>
Response Readiness(bool ready) {
  Response response;
  response.set_ready(ready);
  return response;
}

}  // namespace

struct InferenceService::Methods {
  // `request` is the service's method that asks for the next call.
  template <typename In, typename Out>
  void Add(auto request, auto answer) {
    others.emplace_back([method = ImmediateMethod<In, Out>{std::bind_front(request, &service),
                                                           answer}] { return method.NewCall(); });
  }

  RawInference service;
  LookupMethod infer;
  std::vector<std::function<std::unique_ptr<Call>()>> others;
};

InferenceService::InferenceService(const LookupMethod& lookup, Health& health)
    : methods_(std::make_unique<Methods>()) {
  using namespace inference;  // NOLINT(google-build-using-namespace)
  const Engine& engine = *lookup.engine;
  Methods& methods = *methods_;
  methods.infer = lookup.With(std::bind_front(&RawInference::RequestModelInfer, &methods.service),
                              [&engine] { return NewInferenceCodec(engine.registry()); });

  methods.Add<ServerLiveRequest, ServerLiveResponse>(&RawInference::RequestServerLive,
                                                     [&](const auto&) {
                                                       ServerLiveResponse response;
                                                       response.set_live(health.live());
                                                       return response;
                                                     });
  methods.Add<ServerReadyRequest, ServerReadyResponse>(
      &RawInference::RequestServerReady,
      [&](const auto&) { return Readiness<ServerReadyResponse>(health.ready()); });
  methods.Add<ServerMetadataRequest, ServerMetadataResponse>(&RawInference::RequestServerMetadata,
                                                             ServerMetadata);
  methods.Add<ModelReadyRequest, ModelReadyResponse>(
      &RawInference::RequestModelReady, [&](const auto& request) {
        return Readiness<ModelReadyResponse>(health.live() && VersionFor(engine, request).ok());
      });
  methods.Add<ModelMetadataRequest, ModelMetadataResponse>(
      &RawInference::RequestModelMetadata, std::bind_front(MetadataOf, std::cref(engine)));
  methods.Add<ModelConfigRequest, ModelConfigResponse>(
      &RawInference::RequestModelConfig, std::bind_front(ConfigOf, std::cref(engine)));
}

InferenceService::~InferenceService() = default;

grpc::Service& InferenceService::service() { return methods_->service; }

void InferenceService::Accept(grpc::ServerCompletionQueue& queue, size_t count,
                              Acceptors& acceptors) const {
  acceptors.Add(queue, count, [this] { return methods_->infer.NewCall(); });
  for (const auto& make_call : methods_->others) acceptors.Add(queue, 1, make_call);
}

}  // namespace hotrow
