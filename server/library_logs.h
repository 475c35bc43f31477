#pragma once

namespace hotrow {

// Sends what gRPC and Protobuf would print to our own log, at debug level: they report clients'
// mistakes as errors, without limit. Later versions, which log through Abseil, are left alone.
void CaptureLibraryLogs();

}  // namespace hotrow
