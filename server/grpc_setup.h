#pragma once

namespace hotrow {

// Starts gRPC for the life of the process, and sends what it and Protobuf would print to our own
// log, at debug level: they report clients' mistakes as errors, without limit. Later versions,
// which log through Abseil, keep their logs.
void SetUpGrpc();

}  // namespace hotrow
