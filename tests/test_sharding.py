import json
import math
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, draw

import tailmix as tm

X = draw(503, 3)  # a length that four devices do not divide


@pytest.mark.parametrize("processes", [1, 2])
def test_sharded_fit(processes, tmp_path):
    np.save(path := tmp_path / "rows.npy", X)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name("sharded_fit.py"), path, str(processes)]
    workers = [subprocess.Popen([*command, str(i), str(port)]) for i in range(processes)]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0] * processes
    finally:
        for worker in workers:
            worker.kill()
    reports = [json.loads(Path(f"{path}.{i}.json").read_text()) for i in range(processes)]
    expected = tm.fit(X, "nig")
    for report in reports:
        assert_close(report["log_likelihood"], expected.log_likelihood, 1e-12)
        assert_close(report["mu"], expected.dist.mu, 1e-8)
    if processes == 1:
        assert_close(
            [report["traced"], *report["densities"]],
            expected.log_likelihood,
            1e-12,
        )
        slopes = tm.fit(X[:500, 0], "t", covariates=X[:500, 1:]).coefficients
        assert_close(report["slopes"], slopes, 1e-8)
        assert {kind for _, kind in report["collectives"]} == {"all-reduce"}
        shapes = [
            shape
            for text, _ in report["collectives"]
            for shape in re.findall(r"\[([\d,]+)\]", text)
        ]
        assert max(math.prod(map(int, shape.split(","))) for shape in shapes) <= 16
