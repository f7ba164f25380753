import contextlib
import json
import os
import re
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace
from random_networks import generate_network
from random_signal_networks import generate_signal_network, generate_stream
from random_truth_table_networks import generate_truth_table_network

import nomul
from nomul.ir import reference, serialization
from nomul.ir.test_vectors import generate_boundary_inputs


@pytest.mark.parametrize("seed", range(20))
def test_saved_model_loads_equal(seed, tmp_path):
    network = generate_network(seed)
    network.save(tmp_path / "model.nomul")
    assert nomul.load(tmp_path / "model.nomul") == network


@pytest.mark.parametrize("seed", range(10))
def test_signal_model_is_saved_in_format_3_and_loads_equal(seed, tmp_path):
    network = generate_signal_network(seed)
    network = replace(network, encoding=replace(network.encoding, signal=replace(network.signal, rate=seed or None)))
    network.save(tmp_path / "model.nomul")
    assert json.loads((tmp_path / "model.nomul").read_text())["version"] == 3
    assert nomul.load(tmp_path / "model.nomul") == network


@pytest.mark.parametrize("size", [0, -1, 2**16, 2**31, 2**63 - 1, 10**30])
@pytest.mark.parametrize("key", ["window", "step", "kernel_size", "stride", "dilation", "size", "max_channel_count"])
def test_invalid_size_in_signal_model_is_rejected_without_allocation(key, size):
    network = next(network for network in map(generate_signal_network, range(9)) if network.backbone.convolutions)
    document = json.loads(serialization.serialize_network(network))
    backbone, signal = document["network"]["backbone"], document["network"]["encoding"]["signal"]
    records = {"window": signal, "step": signal, "size": backbone["pool"], "max_channel_count": backbone["pool"]}
    records.get(key, backbone["convolutions"][0])[key] = -2 if (key, size) == ("max_channel_count", 0) else size
    tracemalloc.start()
    try:
        with pytest.raises(nomul.NomulError, match=f"damaged.*{key}"):
            serialization.deserialize_network(json.dumps(document).encode(), nomul.Model)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_newer_format_requests_upgrade(tmp_path):
    (tmp_path / "new.nomul").write_text(json.dumps({"format": "nomul", "version": 99, "network": {"later": 1}}))
    with pytest.raises(nomul.NomulError, match=r"version 99.*upgrade"):
        nomul.load(tmp_path / "new.nomul")


def test_failed_write_preserves_file_and_leaves_no_temporary(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    generate_network(0).save(tmp_path / "model.nomul")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        generate_network(1).save(tmp_path / "model.nomul")
    assert nomul.load(tmp_path / "model.nomul") == generate_network(0)
    assert [path.name for path in tmp_path.iterdir()] == ["model.nomul"]


def load_corrupt_copies(network, seed, count):
    """Return the networks that load from `count` copies of the file, in each of which one token is replaced."""
    rng, networks = np.random.default_rng(seed), []
    tokens = re.split(rb"([][{},:])", serialization.serialize_network(network))
    replacements = [b"", b"9" * 30, b"\xff", *b'0 -1 1e999 2147483648 0.5 null [] [[]] "x"'.split()]
    for _ in range(count):
        damaged = list(tokens)
        damaged[rng.choice([n for n, token in enumerate(tokens) if token])] = rng.choice(replacements)
        with contextlib.suppress(nomul.NomulError):
            networks.append(serialization.deserialize_network(b"".join(damaged), nomul.Model))
    assert 0 < len(networks) < count
    return networks


@pytest.mark.parametrize("seed", range(14))
def test_corrupt_file_loads_as_valid_network_or_raises_nomul_error(seed):
    generate = generate_network if seed < 10 else generate_truth_table_network
    for network in load_corrupt_copies(generate(seed, max_width=6), seed, 300):
        quantized_inputs = generate_boundary_inputs(network, 5)
        assert np.array_equal(
            network.engine.run_quantized(quantized_inputs), reference.compute_scores(network, quantized_inputs)
        )


@pytest.mark.parametrize("seed", range(4))
def test_corrupt_signal_file_loads_as_valid_network_or_raises_nomul_error(seed):
    for network in load_corrupt_copies(generate_signal_network(seed, max_width=4), seed, 300):
        scores = reference.compute_scores(network, generate_stream(network.encoding, network.signal.window)[None])
        low, high = network.layer_types[-1].output.value_range
        assert ((low <= scores) & (scores <= high)).all()


def test_oversized_file_is_rejected(tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(serialization.MAX_FILE_BYTES + 1)
    with pytest.raises(nomul.NomulError, match="limit"):
        nomul.load(tmp_path / "huge")


@pytest.mark.parametrize("flash", [1.5 * 1024, 1536.9, np.int64(1536), np.float32(1536)])
def test_budget_of_any_number_type_survives_saving(flash, tmp_path):
    replace(generate_network(0), budget=nomul.Budget(flash=flash)).save(tmp_path / "model.nomul")
    assert nomul.load(tmp_path / "model.nomul").budget.flash == 1536


@pytest.mark.parametrize("flash", ["2k", float("nan"), float("inf"), 0.5, -1])
def test_budget_rejects_invalid_limit(flash):
    with pytest.raises(nomul.NomulError, match="a budget of flash must be a number"):
        nomul.Budget(flash=flash)


def test_model_that_would_not_load_is_not_saved(tmp_path):
    model = nomul.Model.from_arrays([[[1], [-1]]], [[0, 0]], classes=[0.0, float("inf")])
    with pytest.raises(nomul.NomulError, match="the model to save"):
        model.save(tmp_path / "model.nomul")
    assert not list(tmp_path.iterdir())
