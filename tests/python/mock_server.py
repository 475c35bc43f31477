"""A server in this process, on protoc's own messages. It records requests, and fails when told."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

messages, services = grpc.protos_and_services("hotrow/v1/embeddings.proto")


class MockServer(services.EmbeddingsServicer):
    def __init__(self):
        self.requests = []
        self.headers = {}
        self.failures = []  # The codes of the next calls.
        self.before_reply = lambda context: None
        self.answer = lambda request, context: messages.LookupResponse()
        self.scores = lambda request, context: messages.ScoreResponse()
        self.describe = messages.DescribeResponse

    def Describe(self, request, context):
        return self.describe()

    def Lookup(self, request, context):
        self._receive(request, context)
        return self.answer(request, context)

    def Score(self, request, context):
        self._receive(request, context)
        return self.scores(request, context)

    def _receive(self, request, context):
        self.requests.append(request)
        self.headers = dict(context.invocation_metadata())
        self.before_reply(context)
        if self.failures:
            context.abort(self.failures.pop(0), "as told")


@contextlib.contextmanager
def mock_server(credentials=None):
    mock = MockServer()
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads)
        services.add_EmbeddingsServicer_to_server(mock, server)
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        mock.target = f"127.0.0.1:{port}"
        server.start()
        try:
            yield mock
        finally:
            server.stop(None).wait()
