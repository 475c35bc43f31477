"""A TorchRec DLRM gives the same scores with its tables served by hotrow, float and quantised."""

import subprocess
import sys
import tempfile

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.inference.modules import quantize_embeddings
from torchrec.models.dlrm import DLRM

import hotrow

torch.manual_seed(1)
address = sys.argv[1] if sys.argv[1:] else "127.0.0.1:50051"
names = [f"cat_{i}" for i in range(26)]
tables = [EmbeddingBagConfig(1000, 64, name, weight_init_max=1.0) for name in names]
model = DLRM(EmbeddingBagCollection(tables), 13, [128, 64], [128, 1]).eval()
dense, lengths = torch.randn(200, 13), torch.randint(8, (26 * 200,))
sparse = KeyedJaggedTensor(names, torch.randint(1000, (int(lengths.sum()),)), lengths=lengths)

for dtype in [None, torch.qint8, torch.quint4x2]:
    dlrm = quantize_embeddings(model, dtype, inplace=False) if dtype else model
    expected = dlrm(dense, sparse)
    with tempfile.TemporaryDirectory() as folder, hotrow.Client(address) as client:
        serve = ["hotrow", "serve", str(hotrow.export(dlrm, folder)), f"--listen={address}"]
        with subprocess.Popen([*serve, "--metrics-listen=127.0.0.1:0"]) as server:
            try:
                client.wait_until_ready()
                scores = hotrow.remote(dlrm, client)(dense, sparse)
            finally:
                server.terminate()
    torch.testing.assert_close(scores, expected, rtol=1e-4, atol=1e-4)
    print(f"{dtype or 'float'}: scores differ by at most {(scores - expected).abs().max():.1e}")
