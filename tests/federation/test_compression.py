import json
import zlib

import numpy as np
import pytest
import safetensors.numpy

from fedcxr import FedcxrError
from fedcxr.bundle import Bundle, Profile, profile_path
from fedcxr.coding import decode, encode
from fedcxr.methods.aggregation import RunningSum
from fedcxr.methods.rounding import round_tensor
from fedcxr.protocol import Train, Trained
from fedcxr.records import UnreadableRecord, as_file
from fedcxr.wire import Packer, pack, size, unpack
from tests.runs import TINY_BATCH_NORM, weights

EXACT = {"aggregation.compression": False}


def tensors(seed):
    """Of every size and scale, with tails from light to very heavy."""
    random = np.random.default_rng(seed)
    for shape in [(), (0, 3), (1,), (5, 7), (40, 50)]:
        values = random.standard_t(random.choice([1, 3, 100]), shape)
        yield np.asarray(values * 10.0 ** random.integers(-42, 30), np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_coding_keeps_every_bit_of_any_array(seed):
    odd = [[0.0, -0.0], [np.nan, 1], [np.inf, 2], [0, 0], [127, -127], [128, 1], [2.0**127]]
    arrays = [*tensors(seed), *map(round_tensor, tensors(seed)), np.arange(3)]
    arrays += [np.float32(values) for values in odd]
    decoded = decode(encode({str(key): array for key, array in enumerate(arrays)}), 10**6)
    for key, array in enumerate(arrays):
        again = decoded[str(key)]
        assert (again.dtype, again.shape) == (array.dtype, array.shape)
        assert again.tobytes() == array.tobytes()


@pytest.mark.parametrize("scale", np.geomspace(1e-6, 2e-6, 5))
def test_a_gaussian_tensor_takes_under_four_bits_and_keeps_its_direction(scale):
    array = np.random.default_rng(0).normal(0, scale, 100_000).astype(np.float32)
    rounded = round_tensor(array)
    assert len(encode({"0": rounded})) < array.size / 2
    # A uniform error within a step of at most rms / √2.
    assert np.linalg.norm(rounded - array) < 0.21 * np.linalg.norm(array)
    assert rounded @ array / (array @ array) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("shape", "codes"),
    [
        ([10**6], zlib.compress(bytes(10**6))),
        ([4], zlib.compress(bytes(10**6))),
        ([4], zlib.compress(bytes(3))),
        ([4], zlib.compress(bytes(4))[:-2]),
        ([-2, -2], zlib.compress(bytes(4))),
        ([0, 10**30], zlib.compress(b"")),
        ([4], b"junk"),
    ],
    ids=["too many", "longer", "shorter", "cut", "negative", "vast", "junk"],
)
def test_codes_that_are_damaged_or_too_many_are_refused(shape, codes):
    parts = {"layout": json.dumps({"0": {"exponent": 0, "shape": shape}}).encode(), "codes": codes}
    content = safetensors.numpy.save({k: np.frombuffer(v, np.uint8) for k, v in parts.items()})
    with pytest.raises(UnreadableRecord):
        decode(content, 1000)


def test_a_running_sum_is_the_weighted_mean_in_any_order():
    random = np.random.default_rng(0)
    terms = (random.normal(size=(30, 100)) * np.geomspace(1e-5, 1e6, 100)).astype(np.float32)
    shares, results = random.dirichlet(np.ones(30)), set()
    for _ in range(5):
        total = RunningSum()
        for site in random.permutation(30):
            total.add({"w": terms[site]}, shares[site])
        results.add(total.over(1)["w"].tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(total.over(1)["w"], shares @ terms, rtol=1e-6, atol=1e-10)


def last_round(wiretap):
    return [(ask, got) for ask, got in wiretap if isinstance(got, Trained) and got.update][-1]


@pytest.mark.parametrize("method", ["fedavg", "scaffold"])
def test_rounds_take_a_quarter_of_the_bytes_and_end_near_the_same_model(simulate, wiretap, method):
    settings = {"aggregation.method": method, "rounds": 3}
    start = weights(simulate({"rounds": 0}))
    exact, plain = weights(simulate(settings | EXACT)), last_round(wiretap)
    run, small = simulate(settings), last_round(wiretap)
    for whole, compressed in zip(plain, small, strict=True):
        assert size(pack(compressed)) < size(pack(whole)) / 4
        assert unpack(pack(compressed)).to_bytes() == compressed.to_bytes()

    def distance(one):
        return np.sqrt(sum(np.square(one[name] - exact[name]).sum() for name in exact))

    # Updates, controls and moves each err by up to 0.21 of their size, independently.
    assert 0 < distance(weights(run)) < 0.21 * 3**0.5 * distance(start)


def test_the_published_model_is_the_one_that_sites_scored(simulate, wiretap):
    run = simulate(TINY_BATCH_NORM | {"selection.method": "average"})
    profile = Profile.load(profile_path(run.path, "north"))
    assert profile.model_digest == Bundle.load(run.path).digest()
    asked, _ = last_round(wiretap)
    assert asked.moves and not [name for name in asked.moves if "running" in name]
    assert {"head.weight", "encoder.body.bn1.running_var"} <= asked.weights.keys()


def test_a_rounds_requests_share_their_arrays(simulate, wiretap):
    simulate({"rounds": 1})
    north, packer = last_round(wiretap)[0], Packer()
    south = Train(**dict(north) | {"site": "south"})
    other = south.replace(weights={name: array + 1 for name, array in south.weights.items()})
    packed = [packer.pack(request) for request in (north, south, other)]
    assert packed[0]["fedcxr"]["arrays"].data is packed[1]["fedcxr"]["arrays"].data
    for request, content in zip((north, south, other), packed, strict=True):
        assert unpack(content).to_bytes() == request.to_bytes()


@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "non-finite"), (1e9, "beyond")])
def test_rounding_hides_no_divergence(simulate, wiretap, value, complaint):
    def spoil(request, reply):
        if not isinstance(reply, Trained):
            return reply
        name, change = max(request.moves), dict(reply.update.change)
        change[name] = round_tensor(change[name] + np.float32(value))
        return reply.replace(update=reply.update.replace(change=change))

    wiretap.tamper = spoil
    with pytest.raises(FedcxrError, match=complaint):
        simulate()


def test_a_shape_or_a_document_that_is_absurdly_deep_is_refused():
    layout = json.dumps({"0": {"exponent": 0, "shape": [1] * 9}}).encode()
    parts = {"layout": layout, "codes": zlib.compress(b"\0")}
    content = safetensors.numpy.save({k: np.frombuffer(v, np.uint8) for k, v in parts.items()})
    with pytest.raises(UnreadableRecord):
        decode(content, 1000)
    with pytest.raises(UnreadableRecord):
        Trained.from_bytes(as_file(b"[" * 100_000, {}))
