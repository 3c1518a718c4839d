"""The driver that times Worldlab against its peers, with made-up rounds."""

import sys

import pytest

from benchmarks import against_peers


def test_a_peer_is_timed_at_its_fastest_batch_size_that_runs(monkeypatch, tmp_path):
    call, rounds = against_peers._call, iter([9.0, 1.0, 4.0, 2.0])  # the first only prepares

    def made_up(*command):
        if command[1] == "-m":
            return {"seconds": next(rounds), "peak": 1}
        if command[-1] == 8:
            return call(sys.executable, "-c", "import os; os._exit(137)")
        return {"seconds": {2: 12.0, 4: 10.0}[command[-1]], "peak": 1}

    monkeypatch.setattr(against_peers, "_call", made_up)
    report = against_peers.compare("lora", 3, tmp_path)
    assert (report["peer_batch_size"], report["failed_batch_sizes"]) == (4, [8])
    assert (report["ratio"], report["ratios"]) == (5, {"trl": 5})
    with pytest.raises(against_peers.RoundFailed, match="status 137"):
        made_up("python", "peer.py", 8)
